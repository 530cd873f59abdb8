//! Writes the library's side of the table: Rust routines, constants and the linker's export list.

use std::collections::HashMap;

use crate::table::{Item, Parameter, Routine, Shape, join, routines as all};

/// The `pshmem_` routines. Those that differ only in name, or in whether they take a context, share a module.
pub fn routines(items: &[Item]) -> String {
    let (mut text, mut modules) = (String::new(), HashMap::new());
    for routine in all(items) {
        let Some(contents) = bodies(&routine) else { continue };
        let next = modules.len();
        let module = *modules.entry(contents).or_insert_with_key(|contents| {
            text += &format!("mod body{next} {{\n{contents}}}\n");
            next
        });
        text += &definition(&routine, module);
    }
    text
}

/// Assembly for what Rust cannot say: the weak `shmem_` names, and the list that shows whether one was overridden.
pub fn names(items: &[Item]) -> String {
    let weak = join(all(items).filter(|routine| bodies(routine).is_some()), "", |Routine { name, .. }| {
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

/// A routine's body, `plain` and `traced`. `None` if only C can define the routine.
fn bodies(routine: &Routine) -> Option<String> {
    let Routine { entry, ty, .. } = routine;
    let by_value = entry.returns.is_typed_value() || entry.parameters.iter().any(|it| it.shape.is_typed_value());
    let body = entry.rust.as_ref().filter(|_| !(by_value && ty.is_some_and(|ty| ty.c == "long double")))?;

    // A prototype that has a `ctx` of its own gets no other.
    let (declared, passed, shown) = match entry.parameters.iter().any(|parameter| parameter.name == "ctx") {
        true => ("", "", "None"),
        false => ("ctx: CtxHandle, ", "ctx, ", "ctx.unless_default()"),
    };
    let signature = signature(routine, &format!("at: Routine, {declared}"), &entry.parameters);
    let arguments = join(&entry.parameters, ", ", |it| it.name.clone());
    let format = join(&entry.parameters, ", ", |it| format!("{0}={{{0}:?}}", it.name));
    let ty = ty.map_or(String::new(), |ty| format!("    type T = {};\n", ty.rust));
    Some(format!(
        "    use super::*;\n{ty}    #[inline(always)]\n    pub unsafe fn plain{signature} {{ unsafe {{ {body} }} }}\n    \
         #[cold]\n    #[inline(never)]\n    pub unsafe extern \"C\" fn traced{signature} {{\n        \
         let _call = at.trace({shown}, format_args!(\"{format}\"));\n        unsafe {{ plain(at, {passed}{arguments}) }}\n    }}\n"
    ))
}

fn definition(routine: &Routine, module: usize) -> String {
    let (name, signature) = (&routine.name, signature(routine, "", &routine.parameters));
    let ctx = if routine.takes("ctx") { "" } else { "CtxHandle::DEFAULT, " };
    let arguments = format!("at, {ctx}{}", routine.arguments());
    format!(
        "#[unsafe(no_mangle)]\nunsafe extern \"C\" fn p{name}{signature} {{\n    \
         let at = const {{ Routine::new(c\"{name}\") }};\n    \
         unsafe {{ if trace::is_on() {{ body{module}::traced({arguments}) }} else {{ body{module}::plain({arguments}) }} }}\n}}\n"
    )
}

/// The parameters, after `first`, and the result, in Rust.
fn signature(Routine { entry, ty, .. }: &Routine, first: &str, parameters: &[Parameter]) -> String {
    let rust = |shape: &Shape| {
        let pointee = ty.filter(|_| shape.c == "TYPE").map_or(&shape.rust, |ty| &ty.rust);
        let pointer = if shape.constant { "*const " } else { "*mut " };
        (0..shape.stars)
            .fold(pointee.clone(), |inner, level| if level == 0 { pointer } else { "*mut " }.to_owned() + &inner)
    };
    let list = join(parameters, ", ", |it| format!("{}: {}", it.name, rust(&it.shape)));
    let returns = if entry.returns.is_void() { String::new() } else { format!(" -> {}", rust(&entry.returns)) };
    format!("({first}{list}){returns}")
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
