//! Loads a vendor's library, and turns a table of its functions into methods that return a `Result`.

use std::error::Error as _;
use std::ffi::{CStr, c_char, c_int};
use std::path::{Path, PathBuf};

use super::{Error, Result};

/// `cuGetErrorString`, `hipDrvGetErrorString` and `hsa_status_string` share this shape.
type Describe = unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int;

/// A library that stays loaded until the process ends, since its threads and exit handlers outlive our use of it.
#[derive(Clone, Copy)]
pub(super) struct Library {
    handle: &'static libloading::Library,
    describe: Option<Describe>,
}

impl Library {
    /// Opens the first of `names` that the dynamic loader finds, or else that lies in one of `folders`.
    pub fn open(names: &[&str], folders: &[PathBuf], describe: Option<&str>) -> Result<Self> {
        let folders = std::iter::once(Path::new("")).chain(folders.iter().map(PathBuf::as_path));
        let mut causes = Vec::new();
        for path in folders.flat_map(|folder| names.iter().map(|name| folder.join(name))) {
            // SAFETY: these are the vendors' libraries, whose initializers ask nothing of the caller.
            match unsafe { libloading::Library::new(path.as_os_str()) } {
                Ok(handle) => {
                    let mut library = Self { handle: Box::leak(Box::new(handle)), describe: None };
                    // SAFETY: each vendor's function has the shape `Describe`.
                    library.describe = describe.map(|name| unsafe { library.symbol(name) }).transpose()?;
                    return Ok(library);
                }
                Err(error) => {
                    let cause = loader_message(&error);
                    causes.push((cause.starts_with(&format!("{}: cannot open", path.display())), cause));
                }
            }
        }
        // A file that is there and does not load says more than the ones that are absent.
        Err(Error::Load(causes.into_iter().min_by_key(|(absent, _)| *absent).unwrap_or_default().1))
    }

    /// # Safety
    /// `F` must be the type of the function `name`.
    pub unsafe fn symbol<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller vouches for the type, and the library is never unloaded.
        let symbol = unsafe { self.handle.get::<F>(name) };
        symbol.map(|f| *f).map_err(|error| Error::Load(format!("{} (it is too old)", loader_message(&error))))
    }

    #[inline]
    pub fn check(&self, function: &'static str, code: c_int) -> Result<()> {
        if code == 0 { Ok(()) } else { Err(self.failure(function, code)) }
    }

    #[cold]
    fn failure(&self, function: &'static str, code: c_int) -> Error {
        let mut text = std::ptr::null();
        if let Some(describe) = self.describe {
            // SAFETY: it stores a pointer to a static string, or nothing for a code that it does not know.
            unsafe { describe(code, &mut text) };
        }
        // SAFETY: as above.
        let text = if text.is_null() { c"unknown cause" } else { unsafe { CStr::from_ptr(text) } };
        Error::Call { function, code, text: text.to_string_lossy().into_owned() }
    }
}

fn loader_message(error: &libloading::Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}

/// The value that `call` stores through its out-parameter.
pub(super) fn output<T: Default>(call: impl FnOnce(&mut T) -> Result<()>) -> Result<T> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

/// The text that `call` writes, NUL-terminated, into a buffer of `capacity` bytes.
pub(super) fn output_text(capacity: usize, call: impl FnOnce(*mut c_char) -> Result<()>) -> Result<String> {
    let mut bytes = vec![0u8; capacity];
    call(bytes.as_mut_ptr().cast())?;
    Ok(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned())
}

/// Declares a table of functions that return a status. Each has one name per column, that is, per vendor.
macro_rules! functions {
    ($(#[$doc:meta])* struct $table:ident {
        $($method:ident = $($name:ident)|+ ($($arg:ident: $type:ty),*);)*
    }) => {
        $(#[$doc])*
        pub(super) struct $table {
            library: Library,
            $($method: (unsafe extern "C" fn($($type),*) -> c_int, &'static str),)*
        }

        #[allow(clippy::too_many_arguments)]
        impl $table {
            #[cfg(test)]
            pub const SIGNATURES: &[super::headers::Signature] =
                &[$((&[$(stringify!($name)),+], &[$(<$type as super::headers::Parameter>::SIZES),*]),)*];

            pub fn load(library: Library, column: usize) -> Result<Self> {
                Ok(Self {
                    library,
                    $($method: {
                        let name = [$(stringify!($name)),+][column];
                        // SAFETY: the tests in `headers` compare each signature with the vendor's header.
                        (unsafe { library.symbol(name)? }, name)
                    },)*
                })
            }

            $(#[inline]
            pub unsafe fn $method(&self, $($arg: $type),*) -> Result<()> {
                // SAFETY: the caller keeps the vendor's rules for the arguments.
                self.library.check(self.$method.1, unsafe { (self.$method.0)($($arg),*) })
            })*
        }
    };
}
pub(super) use functions;
