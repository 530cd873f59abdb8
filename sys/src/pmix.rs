//! The few calls of a PMIx client that start a job, from `libpmix` loaded at run time.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::{io, ptr, slice};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};

const LIBRARY: &str = "libpmix.so.2";
const BOOL: u16 = 1;
const STRING: u16 = 3;
const UINT32: u16 = 14;
const INFO: u16 = 24;
const BYTE_OBJECT: u16 = 27;
const PROC_INFO: u16 = 38;
const DATA_ARRAY: u16 = 39;
const GLOBAL: u8 = 3;
const RANK_WILDCARD: u32 = u32::MAX - 1;
const JOB_SIZE: &CStr = c"pmix.job.size";
const COLLECT_DATA: &CStr = c"pmix.collect";
const NSPACE: &CStr = c"pmix.nspace";
const LOCAL_PROC_TABLE: &CStr = c"pmix.qry.lptable";

#[repr(C)]
#[derive(Clone, Copy)]
struct Proc {
    nspace: [u8; 256],
    rank: u32,
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    uint32: u32,
    bytes: Bytes,
    string: *const u8,
    array: *const Array,
    process: *const ProcInfo,
    largest: [usize; 3],
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Bytes {
    start: *const u8,
    length: usize,
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

impl Info {
    fn new(key: &CStr, kind: u16, data: Data) -> Self {
        let mut info = Self { key: [0; 512], flags: 0, value: Value { kind, data } };
        info.key[..key.count_bytes()].copy_from_slice(key.to_bytes());
        info
    }
}

#[repr(C)]
struct Array {
    kind: u16,
    length: usize,
    start: *const c_void,
}

#[repr(C)]
struct ProcInfo {
    proc: Proc,
    host_and_executable: [*const c_char; 2],
    pid: i32,
    exit_code: c_int,
    state: u8,
}

#[repr(C)]
struct Query {
    keys: *const *const c_char,
    qualifiers: *const Info,
    qualifier_count: usize,
}

/// A connection to the PMIx server that started this process. An MPI library in the process shares it.
pub struct Client {
    me: Proc,
    initialized: unsafe extern "C" fn() -> c_int,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    abort: unsafe extern "C" fn(c_int, *const c_char, *const Proc, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(*const Proc, usize, *const Info, usize) -> c_int,
    get: unsafe extern "C" fn(*const Proc, *const c_char, *const Info, usize, *mut *mut Value) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
    /// Since version 4.
    query: Option<unsafe extern "C" fn(*const Query, usize, *mut *const Info, *mut usize) -> c_int>,
}

/// Checks that the library can be loaded.
pub fn probe() -> io::Result<()> {
    // SAFETY: libpmix's constructors are harmless, and it is never unloaded.
    unsafe { Library::open(Some(LIBRARY), RTLD_LAZY) }.map(std::mem::forget).map_err(missing)
}

fn missing(error: libloading::Error) -> io::Error {
    let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
    io::Error::other(format!("{cause}. Install libpmix2, or add the launcher's lib directory to LD_LIBRARY_PATH."))
}

impl Client {
    /// Loads the library for good, and connects.
    pub fn connect() -> io::Result<Self> {
        let load = || {
            // SAFETY: libpmix's constructors are harmless, the types are those of pmix.h, and it is never unloaded.
            unsafe {
                // Global, because its plug-ins look its symbols up there.
                let library = Box::leak(Box::new(Library::open(Some(LIBRARY), RTLD_LAZY | RTLD_GLOBAL)?));
                let init: unsafe extern "C" fn(*mut Proc, *mut Info, usize) -> c_int = *library.get(c"PMIx_Init")?;
                let client = Self {
                    me: Proc { nspace: [0; 256], rank: 0 },
                    initialized: *library.get(c"PMIx_Initialized")?,
                    finalize: *library.get(c"PMIx_Finalize")?,
                    abort: *library.get(c"PMIx_Abort")?,
                    put: *library.get(c"PMIx_Put")?,
                    commit: *library.get(c"PMIx_Commit")?,
                    fence: *library.get(c"PMIx_Fence")?,
                    get: *library.get(c"PMIx_Get")?,
                    error_string: *library.get(c"PMIx_Error_string")?,
                    query: library.get(c"PMIx_Query_info").ok().map(|query| *query),
                };
                Ok((init, client))
            }
        };
        let (init, mut client) = load().map_err(missing)?;
        // SAFETY: `me` has room for the one record that the call writes.
        let status = unsafe { init(&mut client.me, ptr::null_mut(), 0) };
        client.check("PMIx_Init", status).map(|()| client)
    }

    /// This process's rank.
    pub fn rank(&self) -> usize {
        self.me.rank as usize
    }

    /// The number of processes in the job.
    pub fn size(&self) -> io::Result<usize> {
        // SAFETY: `fetch` has checked that this is the union's live field.
        self.fetch(RANK_WILDCARD, JOB_SIZE, UINT32, |data| unsafe { data.uint32 } as usize)
    }

    /// Publishes `bytes`, which others can get after the next fence.
    pub fn put(&self, key: &str, bytes: &[u8]) -> io::Result<()> {
        let data = Data { bytes: Bytes { start: bytes.as_ptr(), length: bytes.len() } };
        let key = CString::new(key)?;
        // SAFETY: the call copies the key and the bytes, which outlive it.
        self.check("PMIx_Put", unsafe { (self.put)(GLOBAL, key.as_ptr(), &mut Value { kind: BYTE_OBJECT, data }) })?;
        // SAFETY: the client is initialized.
        self.check("PMIx_Commit", unsafe { (self.commit)() })
    }

    /// Waits for every process, and collects what they have put.
    pub fn fence(&self) -> io::Result<()> {
        let collect = Info::new(COLLECT_DATA, BOOL, Data { flag: true });
        // SAFETY: each pointer leads to one record, which outlives the call.
        self.check("PMIx_Fence", unsafe { (self.fence)(&Proc { rank: RANK_WILDCARD, ..self.me }, 1, &collect, 1) })
    }

    /// What process `rank` put under `key`, which must not have been empty.
    pub fn get(&self, rank: usize, key: &str) -> io::Result<Vec<u8>> {
        // SAFETY: `fetch` has checked that this is the union's live field. The bytes are ours, from `malloc`.
        self.fetch(rank as u32, &CString::new(key)?, BYTE_OBJECT, |data| unsafe {
            let bytes = slice::from_raw_parts(data.bytes.start, data.bytes.length).to_vec();
            libc::free(data.bytes.start.cast_mut().cast());
            bytes
        })
    }

    /// The rank and the process id of each of the job's processes on this node. `None` if the server does not tell, or has
    /// yet to start one. The answer's memory is never freed, since only newer versions have a call for that.
    pub fn local_processes(&self) -> Option<Vec<(usize, i32)>> {
        let job = Info::new(NSPACE, STRING, Data { string: self.me.nspace.as_ptr() });
        let keys = [LOCAL_PROC_TABLE.as_ptr(), ptr::null()];
        let query = Query { keys: keys.as_ptr(), qualifiers: &job, qualifier_count: 1 };
        let (mut answer, mut count) = (ptr::null(), 0);
        // SAFETY: the arguments outlive the call, and each part of its answer is read as the type that it is marked with.
        unsafe {
            let is_answered = self.query?(&query, 1, &mut answer, &mut count) == 0 && count == 1;
            let table = answer.as_ref().filter(|answer| is_answered && answer.value.kind == DATA_ARRAY)?;
            let &Array { kind, length, start } = table.value.data.array.as_ref()?;
            let row = |index| match kind {
                PROC_INFO => start.cast::<ProcInfo>().add(index).as_ref(),
                // Open MPI 4 wraps each.
                INFO => match &(*start.cast::<Info>().add(index)).value {
                    Value { kind: PROC_INFO, data } => data.process.as_ref(),
                    _ => None,
                },
                _ => None,
            };
            (0..length)
                .map(|index| row(index).filter(|it| it.pid > 0).map(|it| (it.proc.rank as usize, it.pid)))
                .collect()
        }
    }

    /// Has the server end the whole job with `status`. It may never return.
    pub fn abort(&self, status: i32) {
        // SAFETY: the message is a C string, and no processes stand for all.
        unsafe { (self.abort)(status, c"".as_ptr(), ptr::null(), 0) };
    }

    /// Gives up one share of the connection: this client's, or after that an MPI library's. Returns whether there was one.
    pub fn finalize(&self) -> bool {
        // SAFETY: both calls are defined in every state of the library.
        unsafe { (self.initialized)() != 0 && (self.finalize)(ptr::null(), 0) == 0 }
    }

    fn fetch<T>(&self, rank: u32, key: &CStr, kind: u16, read: impl FnOnce(&Data) -> T) -> io::Result<T> {
        let mut value = ptr::null_mut();
        // SAFETY: the arguments outlive the call, which on success hands over a value from `malloc`.
        unsafe {
            self.check("PMIx_Get", (self.get)(&Proc { rank, ..self.me }, key.as_ptr(), ptr::null(), 0, &mut value))?;
            let result = value.as_ref().filter(|value| value.kind == kind).map(|value| read(&value.data));
            libc::free(value.cast::<c_void>());
            result.ok_or_else(|| io::Error::other(format!("PMIx_Get gave {key:?} in an unexpected type")))
        }
    }

    fn check(&self, call: &str, status: c_int) -> io::Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the call returns a static string for any number.
        let name = unsafe { CStr::from_ptr((self.error_string)(status)) };
        Err(io::Error::other(format!("{call} failed: {}", name.to_string_lossy())))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::mem::offset_of;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn the_bindings_match_the_installed_header() {
        let flags = Command::new("pkg-config").args(["--cflags", "pmix"]).output();
        let Some(flags) = flags.ok().filter(|output| output.status.success()) else {
            return crate::skip("libpmix-dev and pkg-config");
        };
        let facts = [
            ("sizeof(pmix_proc_t)", size_of::<Proc>()),
            ("offsetof(pmix_proc_t, rank)", offset_of!(Proc, rank)),
            ("sizeof(pmix_value_t)", size_of::<Value>()),
            ("sizeof(pmix_data_type_t)", size_of_val(&BOOL)),
            ("offsetof(pmix_value_t, data.bo.size)", offset_of!(Value, data) + offset_of!(Bytes, length)),
            ("sizeof(pmix_info_t)", size_of::<Info>()),
            ("offsetof(pmix_info_t, value)", offset_of!(Info, value)),
            ("sizeof(pmix_scope_t)", size_of_val(&GLOBAL)),
            ("offsetof(pmix_data_array_t, size)", offset_of!(Array, length)),
            ("offsetof(pmix_data_array_t, array)", offset_of!(Array, start)),
            ("sizeof(pmix_proc_info_t)", size_of::<ProcInfo>()),
            ("offsetof(pmix_proc_info_t, pid)", offset_of!(ProcInfo, pid)),
            ("sizeof(pmix_query_t)", size_of::<Query>()),
            ("offsetof(pmix_query_t, qualifiers)", offset_of!(Query, qualifiers)),
            ("PMIX_BOOL", BOOL.into()),
            ("PMIX_STRING", STRING.into()),
            ("PMIX_INFO", INFO.into()),
            ("PMIX_PROC_INFO", PROC_INFO.into()),
            ("PMIX_DATA_ARRAY", DATA_ARRAY.into()),
            ("PMIX_UINT32", UINT32.into()),
            ("PMIX_BYTE_OBJECT", BYTE_OBJECT.into()),
            ("PMIX_GLOBAL", GLOBAL.into()),
            ("PMIX_RANK_WILDCARD", RANK_WILDCARD as usize),
            (&format!("__builtin_strcmp(PMIX_JOB_SIZE, {JOB_SIZE:?})"), 0),
            (&format!("__builtin_strcmp(PMIX_NSPACE, {NSPACE:?})"), 0),
            (&format!("__builtin_strcmp(PMIX_QUERY_LOCAL_PROC_TABLE, {LOCAL_PROC_TABLE:?})"), 0),
            (&format!("__builtin_strcmp(PMIX_COLLECT_DATA, {COLLECT_DATA:?})"), 0),
        ];
        let mut cc = Command::new("cc");
        cc.args(String::from_utf8_lossy(&flags.stdout).split_whitespace());
        let mut cc = cc
            .args(["-fsyntax-only", "-include", "stddef.h", "-include", "pmix.h", "-xc", "-"])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        for (expression, value) in facts {
            writeln!(cc.stdin.as_ref().unwrap(), "_Static_assert(({expression}) == {value}, {expression:?});").unwrap();
        }
        assert!(cc.wait().unwrap().success());
    }
}
