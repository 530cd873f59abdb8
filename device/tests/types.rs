//! `shmem_device/types.h` is made from the C interface's table of types. It is checked in so that the header works
//! from a plain checkout, and this test keeps the two equal.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::Path;

const SETS: [&str; 7] = ["rma", "amo", "extended_amo", "bitwise_amo", "bitwise_reduce", "ordered_reduce", "sum_reduce"];

/// The C type of each type's name, and the members of each set.
#[derive(Default)]
struct Table<'a> {
    types: HashMap<&'a str, &'a str>,
    sets: HashMap<&'a str, &'a str>,
}

impl<'a> Table<'a> {
    fn parse(text: &'a str) -> Self {
        let mut table = Self::default();
        for (kind, rest) in text.lines().filter_map(|line| line.split_once(' ')) {
            let mut fields = rest.split(['|', '=']).map(str::trim);
            match (kind, fields.next().zip(fields.next())) {
                ("type", pair) => table.types.extend(pair),
                ("set", pair) => table.sets.extend(pair),
                _ => {}
            }
        }
        table
    }

    /// The macro calls that give a family the type, or each type of the set, called `name`.
    fn entries(&self, name: &str) -> Vec<String> {
        if let Some(members) = self.sets.get(name) {
            return members.split_whitespace().flat_map(|member| self.entries(member)).collect();
        }
        vec![match (name, self.types[name]) {
            ("longdouble", _) => return vec![],
            ("complexf", _) => "OXSHMEM_FOR_LIKE(F, complexf, oxshmem::Complex<float>)".into(),
            ("complexd", _) => "OXSHMEM_FOR_LIKE(F, complexd, oxshmem::Complex<double>)".into(),
            (_, c) if c.ends_with("_t") => format!("OXSHMEM_FOR_EXACT(F, {name}, oxshmem::{c})"),
            (_, c) => format!("OXSHMEM_FOR_EXACT(F, {name}, {c})"),
        }]
    }
}

#[test]
fn the_device_has_the_types_of_the_c_interface() {
    let device = Path::new(env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(device.join("../capi/table/types.txt")).unwrap();
    let table = Table::parse(&text);

    let mut header = String::from(
        "// The standard's sets of types, less long double, which GPUs lack. Generated from capi/table/types.txt by\n\
         // `UPDATE=1 cargo test -p oxshmem-device --test types`.\n\
         #ifndef OXSHMEM_DEVICE_TYPES_H\n#define OXSHMEM_DEVICE_TYPES_H\n",
    );
    for set in SETS {
        let entries = table.entries(set);
        let lines: Vec<_> = entries.chunks(2).map(|pair| pair.join(" ")).collect();
        writeln!(header, "\n#define OXSHMEM_FOR_{}(F) \\\n    {}", set.to_uppercase(), lines.join(" \\\n    "))
            .unwrap();
    }
    header.push_str("\n#endif\n");

    let path = device.join("shmem_device/types.h");
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(&path, &header).unwrap();
    }
    assert_eq!(std::fs::read_to_string(path).unwrap(), header, "run this test with UPDATE=1");
}
