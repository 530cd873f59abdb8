//! Writes the table's part of the test of every routine, whose checks are in `tests/c/every/`.

use crate::table::{Item, Routine, Type, join, routines};

/// For each routine that names a check, a function that calls it with the fields of a `struct call`; then their list.
pub fn calls(items: &[Item]) -> String {
    let tested: Vec<_> =
        routines(items).filter_map(|routine| Some((routine.entry.test.as_ref()?, routine.ty?, routine))).collect();
    let callers = join(&tested, "", |(_, _, routine)| caller(routine));
    let list = join(&tested, "", |(test, ty, routine)| {
        let (check, variant) = test.split_once(' ').unwrap_or((test, "PLAIN"));
        let (name, returns) = (&routine.name, u8::from(!routine.entry.returns.is_void()));
        let parameters = routine.arguments().replace(',', "");
        format!(
            "    {{\"{name}\", \" {parameters} \", {returns}, call_{name}, &type_{}, check_{check}, {variant}}},\n",
            ty.name
        )
    });
    format!(
        "{callers}\nconst struct routine routines[] = {{\n{list}}};\nconst size_t routine_count = {};\n",
        tested.len()
    )
}

fn caller(routine: &Routine) -> String {
    let Routine { name, entry, family, parameters, .. } = routine;
    let arguments = join(parameters, ", ", |it| match (it.shape.c == "TYPE", routine.declare(&it.shape, "")) {
        (true, ty) if it.shape.stars == 0 => format!("*({ty} *)c->{}", it.name),
        (true, ty) => format!("({ty})c->{}", it.name),
        (false, _) => format!("c->{}", it.name),
    });
    let keep = match &entry.returns {
        returns if returns.is_void() => String::new(),
        returns if returns.is_typed_value() => format!("*({} *)c->fetch = ", routine.declare(returns, "")),
        _ => "c->returned = (size_t)".into(),
    };
    // The parentheses keep a routine apart from a generic macro of the same name.
    let typed = format!("({name})({arguments})");
    let call = if family.generic { format!("EITHER({typed}, {}({arguments}))", family.generic_name()) } else { typed };
    format!("static void call_{name}(struct call *c) {{ {keep}{call}; }}\n")
}

pub fn types(types: &[Type]) -> String {
    join(types, "", |ty| match ty.c.as_str() {
        "void" => format!("BYTES({}, {})\n", ty.name, ty.bytes()),
        c => format!("NUMBER({}, {c})\n", ty.name),
    })
}
