//! Compiles CUDA or HIP C++ at run time, with NVRTC or hiprtc.

use std::ffi::{CString, c_char, c_int};
use std::path::Path;

use super::library::{output, output_text};
use super::table::{Handle, Rtc};
use super::{Error, Result, Vendor, cache};

/// A program, and all that decides what it compiles to besides the compiler and the target.
#[derive(Clone, Copy, Hash)]
pub struct Source<'a> {
    /// Its name in messages.
    pub name: &'a str,
    /// Its text.
    pub text: &'a str,
    /// The name and the text of each header that it may include. NVRTC finds one only by exactly that name.
    pub headers: &'a [(&'a str, &'a str)],
    /// Options that both vendors' compilers take.
    pub options: &'a [&'a str],
}

/// A vendor's run-time compiler. It needs no GPU.
pub struct Compiler {
    rtc: Rtc,
    vendor: Vendor,
    version: [c_int; 2],
}

impl Compiler {
    /// Loads the vendor's compiler.
    pub fn load(vendor: Vendor) -> Result<Self> {
        let (names, remedy) = match vendor {
            Vendor::Nvidia => (
                ["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"],
                "Install the CUDA toolkit and set CUDA_HOME, or put the folder of libnvrtc on LD_LIBRARY_PATH.",
            ),
            Vendor::Amd => (["libhiprtc.so", "libhiprtc.so.7", "libhiprtc.so.6"], "Install ROCm and set ROCM_PATH."),
        };
        let rtc = vendor.open(&names, None).and_then(|library| Rtc::load(library, vendor as usize));
        let rtc = rtc.map_err(|cause| Error::NoCompiler { cause: cause.to_string(), remedy })?;
        // SAFETY: valid out-parameters.
        let version @ [major, minor] = output(|[major, minor]: &mut [c_int; 2]| unsafe { rtc.version(major, minor) })?;
        if vendor == Vendor::Nvidia {
            // NVRTC opens this by name, and so misses it in a toolkit off the loader's path unless it is loaded already.
            _ = vendor.open(&[&format!("libnvrtc-builtins.so.{major}.{minor}")], None);
        }
        Ok(Self { rtc, vendor, version })
    }

    /// Machine code for the GPU `arch`, from the folder `cache` if it has been compiled before.
    pub fn build(&self, source: Source, arch: &str, cache: Option<&Path>) -> Result<Vec<u8>> {
        cache::get_or_make(cache, (self.version, arch, source), || self.compile(source, arch))
    }

    fn compile(&self, source: Source, arch: &str) -> Result<Vec<u8>> {
        let rejected = |log| Error::Compile { name: source.name.into(), arch: arch.into(), log };
        let strings = |texts: Vec<&str>| {
            let strings = texts.into_iter().map(CString::new).collect::<std::result::Result<Vec<_>, _>>();
            strings.map_err(|_| rejected("it contains a NUL byte".into()))
        };
        let pointers = |strings: &[CString]| strings.iter().map(|s| s.as_ptr()).collect::<Vec<*const c_char>>();
        let target = match self.vendor {
            Vendor::Nvidia => format!("--gpu-architecture={arch}"),
            Vendor::Amd => format!("--offload-arch={arch}"),
        };
        let main = strings(vec![source.text, source.name])?;
        let (names, texts) = source.headers.iter().copied().unzip();
        let (names, texts) = (strings(names)?, strings(texts)?);
        let options = strings([source.options, &[&target]].concat())?;

        // SAFETY: the strings outlive the program, each count is its array's, and each buffer has the length asked for.
        unsafe {
            let (rtc, count) = (&self.rtc, names.len() as c_int);
            let mut program: Handle = output(|program| {
                let (texts, names) = (pointers(&texts), pointers(&names));
                rtc.create(program, main[0].as_ptr(), main[1].as_ptr(), count, texts.as_ptr(), names.as_ptr())
            })?;
            let code = (|| {
                if let Err(error) = rtc.compile(program, options.len() as c_int, pointers(&options).as_ptr()) {
                    let len = output(|len| rtc.log_len(program, len))?;
                    let log = output_text(len + 1, |log| rtc.log(program, log))?;
                    return Err(if log.is_empty() { error } else { rejected(log) });
                }
                let mut code = vec![0u8; output(|len| rtc.code_len(program, len))?];
                rtc.code(program, code.as_mut_ptr().cast()).map(|()| code)
            })();
            rtc.destroy(&mut program).and(code)
        }
    }
}
