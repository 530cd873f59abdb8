//! Writes the type-generic forms: macros for C11, and overloads for C++.

use std::collections::{BTreeMap, HashSet};

use crate::table::{Entry, Family, Item, entries, join, routines};

/// Both languages' forms of the routines in `items`. `by_hand` follows those of each language.
pub fn forms(items: &[Item], by_hand: &str) -> String {
    let generic = entries(items).flat_map(|entry| entry.families.iter().map(move |family| (entry, family)));
    let generic: Vec<_> = generic.filter(|(_, family)| family.generic).collect();
    if generic.is_empty() {
        return String::new();
    }
    let sets: BTreeMap<_, _> = generic.iter().map(|&(_, family)| (selector_name(family), family)).collect();
    format!(
        "#ifdef __cplusplus
extern \"C++\" {{

{}{by_hand}
}}
#elif defined(__STDC_VERSION__) && __STDC_VERSION__ >= 201112L

#include <oxshmem/select.h>

{}
{}{by_hand}
#endif
",
        overloads(items),
        join(sets.values(), "\n", |family| selector(family)),
        join(generic, "", |(entry, family)| c11_macro(entry, family)),
    )
}

fn overloads(items: &[Item]) -> String {
    // The deprecated `shmem_wait_until` for `long` is a C function with an overload's very signature.
    let functions: HashSet<_> = routines(items).map(|routine| routine.signature(&routine.name)).collect();
    let distinct = routines(items).filter(|it| it.family.generic && it.ty.is_some_and(|ty| it.family.is_distinct(ty)));
    join(distinct, "", |routine| match routine.signature(&routine.family.generic_name()) {
        signature if functions.contains(&signature) => String::new(),
        signature => format!("inline {signature} {{ return {}({}); }}\n", routine.name, routine.arguments()),
    })
}

fn selector_name(family: &Family) -> String {
    format!("OXSHMEM_{}_TYPES", family.set.replace(' ', "_").replace('+', "").to_uppercase())
}

fn selector(family: &Family) -> String {
    let distinct = family.types.iter().filter(|ty| family.is_distinct(ty));
    let associations = join(distinct, ", \\\n", |ty| format!("    {}: prefix##{}##suffix", ty.c, ty.name));
    format!("#define {}(prefix, suffix, element) _Generic(element, \\\n{associations})\n", selector_name(family))
}

fn c11_macro(entry: &Entry, family: &Family) -> String {
    let (prefix, suffix) = family.pattern.split_once("_TYPENAME").expect("a generic routine has TYPENAME in its name");
    let choose = match (family.ctx, entry.parameters[0].shape.c == "TYPE") {
        (true, _) => "OXSHMEM_BY_CTX_AND_POINTER",
        (false, true) => "OXSHMEM_BY_FIRST",
        (false, false) => "OXSHMEM_BY_SECOND",
    };
    format!("#define {prefix}{suffix}(...) {choose}({}, {prefix}, {suffix}, __VA_ARGS__)\n", selector_name(family))
}
