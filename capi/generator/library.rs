//! Writes the library's side of the table: Rust routines, constants and the linker's export list.

use crate::table::{Item, Routine, Shape, join, routines as all};

/// The `pshmem_` routines.
pub fn routines(items: &[Item]) -> String {
    all(items).filter_map(|routine| definition(&routine)).collect()
}

/// Assembly for what Rust cannot say: the weak `shmem_` names, and the list that shows whether one was overridden.
pub fn names(items: &[Item]) -> String {
    let weak = join(all(items).filter(|routine| definition(routine).is_some()), "", |Routine { name, .. }| {
        format!(".weak {name}\n.type {name}, %function\n.set {name}, p{name}\n")
    });
    // The local label spares the loader a search for the second name.
    let inlined = join(all(items).filter(|routine| routine.entry.inline.is_some()), "", |Routine { name, .. }| {
        format!(".set .Lown_{name}, p{name}\n.quad {name}, .Lown_{name}\n")
    });
    format!(
        "{weak}.pushsection .data.rel.ro.oxshmem_inlined, \"aw\"\n.balign 8\n.globl oxshmem_inlined\n\
         .hidden oxshmem_inlined\noxshmem_inlined:\n{inlined}.quad 0, 0\n.popsection\n"
    )
}

/// `None` if only C can define the routine.
fn definition(routine: &Routine) -> Option<String> {
    let Routine { name, entry, ty, parameters, .. } = routine;
    let by_value = entry.returns.is_typed_value() || parameters.iter().any(|it| it.shape.is_typed_value());
    let body = entry.rust.as_ref().filter(|_| !(by_value && ty.is_some_and(|ty| ty.c == "long double")))?;

    let rust = |shape: &Shape| {
        let pointee = ty.filter(|_| shape.c == "TYPE").map_or(&shape.rust, |ty| &ty.rust);
        let pointer = if shape.constant { "*const " } else { "*mut " };
        (0..shape.stars)
            .fold(pointee.clone(), |inner, level| if level == 0 { pointer } else { "*mut " }.to_owned() + &inner)
    };
    let list = join(parameters, ", ", |it| format!("{}: {}", it.name, rust(&it.shape)));
    let returns = if entry.returns.is_void() { String::new() } else { format!(" -> {}", rust(&entry.returns)) };
    let ty = ty.map_or(String::new(), |ty| format!("    type T = {};\n", ty.rust));
    let ctx = if routine.takes("ctx") { "" } else { "    let ctx = CtxHandle::DEFAULT;\n" };
    Some(format!(
        "#[unsafe(no_mangle)]\nunsafe extern \"C\" fn p{name}({list}){returns} {{\n{ty}{ctx}    \
         let at = const {{ Routine::new(c\"{name}\") }};\n    unsafe {{ {body} }}\n}}\n"
    ))
}

/// Each `#define` of a number.
pub fn constants(items: &[Item]) -> String {
    let constant = |item: &Item| {
        let Item::Text(line) = item else { return None };
        let (name, value) = line.strip_prefix("#define ")?.split_once(' ')?;
        let (digits, ty) = value.strip_suffix('L').map_or((value, "c_int"), |digits| (digits, "c_long"));
        Some(format!("pub const {name}: std::ffi::{ty} = {};\n", digits.parse::<i64>().ok()?))
    };
    items.iter().filter_map(constant).collect()
}

/// A version script: the shared library exports these names and no others.
pub fn exports(items: &[Item]) -> String {
    let names = join(all(items), "", |routine| format!("    {0};\n    p{0};\n", routine.name));
    format!("{{\n  global:\n    oxshmem_ctx_default;\n{names}  local:\n    *;\n}};\n")
}
