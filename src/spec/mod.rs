//! Reads eval files and project settings into validated types.
