//! Writes the headers.

use crate::generic;
use crate::table::{Entry, Item, Routine, join, routines};

/// Each header's name under `include/`, and its text.
pub fn all(standard: &[Item], extensions: &[Item]) -> Vec<(String, String)> {
    let version = env!("CARGO_PKG_VERSION");
    let shmem = format!(
        "#include <oxshmem/base.h>

#define OXSHMEM_VERSION \"{version}\"

{}
#ifdef OXSHMEM_INLINES
#include <oxshmem/inline.h>
#endif

/* In C11 and C++, most typed routines are also there without the type in their name, and take a context as an
 * optional first argument: shmem_put(dest, source, nelems, pe), shmem_put(ctx, dest, source, nelems, pe). */
#include <oxshmem/generic.h>
",
        c_linkage(&documented(standard))
    );
    let shmemx =
        format!("#include <shmem.h>\n\n{}\n{}", c_linkage(&documented(extensions)), generic::forms(extensions, ""));
    let inline = join(routines(standard).filter_map(|routine| inline(&routine)), "\n", |text| text);
    let inline =
        format!("#pragma GCC system_header\n\n{}", c_linkage(&format!("#include <oxshmem/fast.h>\n\n{inline}")));
    let generic = generic::forms(standard, "#include <oxshmem/counted.h>\n");

    let mut headers = vec![
        header("shmem.h", "OpenSHMEM 1.6.", &shmem),
        header("shmemx.h", "oxshmem's extensions to OpenSHMEM.", &shmemx),
        header(
            "pshmem.h",
            "The routines of <shmem.h>, by the names that a profiler calls.",
            &shifted("shmem.h", standard),
        ),
        header("pshmemx.h", "The same as <pshmem.h>, for <shmemx.h>.", &shifted("shmemx.h", extensions)),
        header("oxshmem/inline.h", "Routines that try a fast path in the caller. Not for direct use.", &inline),
        header("oxshmem/generic.h", "The type-generic forms of <shmem.h>. Not for direct use.", &generic),
    ];
    for name in ["shmem.h", "shmemx.h", "pshmem.h", "pshmemx.h"] {
        let purpose = format!("The deprecated name of <{name}>.");
        headers.push(header(&format!("mpp/{name}"), &purpose, &format!("#include <{name}>\n")));
    }
    headers
}

fn header(name: &str, purpose: &str, body: &str) -> (String, String) {
    let guard = format!("OXSHMEM_{}", name.trim_start_matches("oxshmem/").replace(['.', '/'], "_").to_uppercase());
    let text =
        format!("/* {purpose} Generated from oxshmem's table of routines. */\n#ifndef {guard}\n#define {guard}\n\n");
    (name.into(), format!("{text}{body}\n#endif\n"))
}

fn c_linkage(body: &str) -> String {
    format!("#ifdef __cplusplus\nextern \"C\" {{\n#endif\n\n{}\n\n#ifdef __cplusplus\n}}\n#endif\n", body.trim())
}

/// The table's own text, with each entry expanded.
fn documented(items: &[Item]) -> String {
    let text = join(items, "", |item| match item {
        Item::Section(title) => format!("/* ======== {title} ======== */\n"),
        Item::Text(line) => format!("{line}\n"),
        Item::Entry(entry) => prototypes(entry, ""),
    });
    // Lines that stay in the table leave gaps.
    join(text.split("\n\n").map(str::trim).filter(|paragraph| !paragraph.is_empty()), "\n\n", str::to_owned)
}

fn shifted(original: &str, items: &[Item]) -> String {
    let prototypes = join(crate::table::entries(items), "\n", |entry| prototypes(entry, "p"));
    format!("#include <{original}>\n\n{}", c_linkage(&prototypes))
}

fn prototypes(entry: &Entry, prefix: &str) -> String {
    let attribute = if entry.no_return { "OXSHMEM_NORETURN " } else { "" };
    join(entry.families.iter().flat_map(|family| entry.routines(family)), "", |routine| {
        let note = match routine.ty {
            Some(ty) if ty.extension => " /* extension */",
            _ if routine.family.deprecated => " /* deprecated */",
            _ => "",
        };
        format!("{attribute}{};{note}\n", routine.signature(&format!("{prefix}{}", routine.name)))
    })
}

fn inline(routine: &Routine) -> Option<String> {
    let Routine { name, entry, ty, .. } = routine;
    let mut done = entry.inline.as_ref()?.replace("BYTES", &ty.map(|ty| ty.bytes()).unwrap_or_default());
    if !routine.takes("ctx") {
        done = done.replace("(ctx", "(SHMEM_CTX_DEFAULT");
    }
    let returns = routine.declare(&entry.returns, "");
    let exported = format!("OXSHMEM_EXPORTED({name})({})", routine.arguments());
    let body = if entry.returns.is_void() {
        format!("    if (!OXSHMEM_LIKELY({done}))\n        {exported};")
    } else {
        format!(
            "    {returns} result;\n    if (OXSHMEM_LIKELY({done}))\n        return result;\n    return {exported};"
        )
    };
    Some(format!("OXSHMEM_DEFINE({returns}, {name}, ({}))\n{{\n{body}\n}}\n", routine.c_parameters()))
}
