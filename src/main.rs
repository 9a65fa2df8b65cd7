//! The `braidmq` command.

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // Huge pages would add a third to a heap of idle connections, so the allocator is built not to
    // ask for them. It also forbids them to the whole process, but the log's buffers gain from them.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(false);
    braidmq::cli::main()
}
