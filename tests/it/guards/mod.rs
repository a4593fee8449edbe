//! What keeps an agent from passing without doing the work, and right work from failing.
