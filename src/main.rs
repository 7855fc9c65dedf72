fn main() -> std::process::ExitCode {
    rbolt::cli::main()
}
