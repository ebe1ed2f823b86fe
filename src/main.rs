//! The program. All of it is in the library, where the fuzzers reach it too.

fn main() -> std::process::ExitCode {
    perfx::main()
}
