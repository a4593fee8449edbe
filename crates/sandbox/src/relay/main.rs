//! The root of the relay as a program of its own.

pub mod frame;
pub mod message;
pub mod program;
pub mod wire;

fn main() {
    program::main();
}
