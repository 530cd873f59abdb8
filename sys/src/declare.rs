//! Declares a C library's structures and constants, together with claims that a test compiles against its headers.

/// Declares C structures. One marked `whole` is allocated here, so its size is checked as well as its fields.
macro_rules! structures {
    ($($extent:ident $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(#[repr(C)]
        pub struct $name { $(pub $field: $type),* })*

        #[cfg(test)]
        fn claims_about_structures() -> Vec<String> {
            let mut claims = Vec::new();
            $(
                let name = stringify!($name);
                let relation = if stringify!($extent) == "whole" { "<=" } else { ">=" };
                claims.push(format!("sizeof(struct {name}) {relation} {}", size_of::<$name>()));
                $(
                    let field = stringify!($field).trim_start_matches("r#");
                    if !field.starts_with('_') {
                        claims.push(format!("offsetof(struct {name}, {field}) == {}", std::mem::offset_of!($name, $field)));
                        claims.push(format!("sizeof(((struct {name} *)0)->{field}) == {}", size_of::<$type>()));
                    }
                )*
            )*
            claims
        }
    };
}

macro_rules! constants {
    ($($type:ty: $($name:ident = $value:expr),*;)*) => {
        $($(pub const $name: $type = $value;)*)*

        #[cfg(test)]
        fn claims_about_constants() -> Vec<String> {
            vec![$($(format!("{} == {}ull", stringify!($name), $name)),*),*]
        }
    };
}

pub(crate) use {constants, structures};
