//! Whether anything in this process could still run of its own accord, as `/proc` tells it.

use std::ffi::CString;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::wait::{Id, WaitPidFlag, waitid};

/// Begins the name of each thread that runs no code of the application's. A thread starts with its creator's name, and
/// the first has the executable's, which cannot hold a slash.
pub(crate) const OURS: &str = "oxshmem/";

/// The application's threads that are [`adopting`], and so bear a name like ours. Whoever reads names holds the lock.
static ADOPTERS: Mutex<Vec<i32>> = Mutex::new(Vec::new());

/// Calls into another library, and marks the threads that it starts meanwhile as ours.
pub fn adopting<T>(library: &str, call: impl FnOnce() -> T) -> T {
    let (own, id) = (prctl::get_name(), nix::unistd::gettid().as_raw());
    ADOPTERS.lock().unwrap().push(id);
    _ = CString::new(format!("{OURS}{library}")).map(|name| prctl::set_name(&name));
    let result = call();
    _ = own.map(|name| prctl::set_name(&name));
    ADOPTERS.lock().unwrap().retain(|&adopter| adopter != id);
    result
}

/// The application's threads, all asleep until another of them wakes one.
#[derive(Hash)]
pub struct Dormant {
    /// How many there are.
    pub count: usize,
    /// Changes whenever one of them has run.
    history: u64,
}

/// Looks at the application's threads, leaving out those in `except`, and CUDA's if the caller will see to its GPU.
/// `None` if one may run, or that cannot be known.
pub fn dormant(except: &[i32], except_cudas: bool) -> Option<Dormant> {
    let adopters = ADOPTERS.lock().unwrap();
    // Even one that is asleep may be waiting for a thread that it has started.
    if adopters.iter().any(|id| !except.contains(id)) {
        return None;
    }
    let (mut count, mut history) = (0, DefaultHasher::new());
    for entry in fs::read_dir("/proc/self/task").ok()? {
        let path = entry.ok()?.path();
        let read = |name| fs::read(path.join(name)).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let status = read("status")?;
        // The innermost namespace's number, which is what `gettid` gives.
        let id = field(&status, "NSpid:")?.split_whitespace().last()?.parse().ok()?;
        if except.contains(&id)
            || field(&status, "Name:")?.starts_with(OURS)
            || except_cudas && is_cudas(field(&status, "Name:")?)
            || field(&status, "State:")?.starts_with('Z')
        {
            continue;
        }
        if !awaits_another_thread(&read("syscall")?)? {
            return None;
        }
        let status = read("status")?;
        // A thread that a debugger has stopped shows the call too, but may have been released meanwhile.
        field(&status, "State:").filter(|state| state.starts_with('S'))?;
        (id, field(&status, "voluntary_ctxt_switches:")?, field(&status, "nonvoluntary_ctxt_switches:")?)
            .hash(&mut history);
        count += 1;
    }
    Some(Dormant { count, history: history.finish() })
}

/// CUDA's driver names its threads `cuda-EvtHandlr`, and `cuda` with 11 hexadecimal digits.
fn is_cudas(name: &str) -> bool {
    let is_number = |text: &str| text.len() == 11 && text.bytes().all(|digit| digit.is_ascii_hexdigit());
    name.strip_prefix("cuda").is_some_and(|rest| rest == "-EvtHandlr" || is_number(rest))
}

/// A process whose `main` calls `pthread_exit` exits with its last thread, but helpers never end. So this makes it exit
/// with the application's last. It does nothing unless the first thread calls it.
pub fn exit_with_the_last() {
    extern "C" fn main_has_left(_: *mut libc::c_void) {
        _ = crate::process::spawn_helper("last", || {
            while only_ours_are_left() != Some(true) {
                std::thread::sleep(Duration::from_millis(50));
            }
            std::process::exit(0)
        });
    }
    let mut key = 0;
    // SAFETY: the destructor ignores the value, which only has to be other than null. `exit` does not run it.
    unsafe {
        if libc::gettid() == libc::getpid() && libc::pthread_key_create(&mut key, Some(main_has_left)) == 0 {
            libc::pthread_setspecific(key, std::ptr::dangling());
        }
    }
}

/// `None` if a thread ended while it was being looked at.
fn only_ours_are_left() -> Option<bool> {
    let status = |path: &Path| Some(String::from_utf8_lossy(&fs::read(path.join("status")).ok()?).into_owned());
    let (adopters, mut ours, mut listed) = (ADOPTERS.lock().unwrap(), 0, 0);
    for entry in fs::read_dir("/proc/self/task").ok()? {
        ours += usize::from(field(&status(&entry.ok()?.path())?, "Name:")?.starts_with(OURS));
        listed += 1;
    }
    // A listing can miss a thread, but the kernel's count cannot. It includes the first, which stays as a zombie.
    let process = status(Path::new("/proc/self"))?;
    let is_complete = field(&process, "Threads:")?.parse() == Ok(listed);
    Some(is_complete && adopters.is_empty() && listed == ours + 1 && field(&process, "State:")?.starts_with('Z'))
}

/// Whether a signal handler or a child process could change this process's memory, or wake one of its threads.
///
/// Handlers of faults, of profiling and of the requests to end a process do not count.
pub fn is_exposed() -> bool {
    use libc::{SIGALRM, SIGCHLD, SIGIO, SIGRTMAX, SIGRTMIN, SIGURG, SIGUSR1, SIGUSR2, SIGVTALRM};
    let caught = signal_mask("self", "SigCgt:").unwrap_or(u64::MAX);
    let mut signals =
        [SIGALRM, SIGVTALRM, SIGUSR1, SIGUSR2, SIGIO, SIGURG, SIGCHLD].into_iter().chain(SIGRTMIN()..=SIGRTMAX());
    let look_only = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    signals.any(|signal| has(caught, signal)) || waitid(Id::All, look_only) != Err(Errno::ECHILD)
}

/// Whether process `pid` catches, blocks or ignores `signal`.
pub fn expects_signal(pid: i32, signal: i32) -> bool {
    let holds = |key| signal_mask(&pid.to_string(), key).is_none_or(|mask| has(mask, signal));
    ["SigCgt:", "SigBlk:", "SigIgn:"].into_iter().any(holds)
}

fn signal_mask(process: &str, key: &str) -> Option<u64> {
    let status = fs::read(format!("/proc/{process}/status")).ok()?;
    u64::from_str_radix(field(&String::from_utf8_lossy(&status), key)?, 16).ok()
}

fn has(mask: u64, signal: i32) -> bool {
    mask >> (signal - 1) & 1 == 1
}

fn field<'a>(status: &'a str, key: &str) -> Option<&'a str> {
    status.lines().find_map(|line| line.strip_prefix(key)).map(str::trim)
}

/// Whether a thread's `syscall` file shows a wait with no time limit, on a futex that no other process can reach.
fn awaits_another_thread(syscall: &str) -> Option<bool> {
    let mut words = syscall.split_whitespace();
    let number: libc::c_long = words.next()?.parse().ok()?;
    let mut argument = || usize::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let [address, operation, _, timeout] = [argument()?, argument()?, argument()?, argument()?];
    let operation = operation as libc::c_int;
    let waits = matches!(operation & libc::FUTEX_CMD_MASK, libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET);
    // A join waits without the private flag, since the kernel's wake-up at a thread's end has none.
    let private = || operation & libc::FUTEX_PRIVATE_FLAG != 0 || crate::mapping::is_private(address);
    Some(number == libc::SYS_futex && waits && timeout == 0 && private())
}
