//! Reads the table's notation, which `table/README.md` describes.

use std::collections::HashMap;
use std::path::Path;
use std::{fs, io};

use crate::table::{Entry, Family, Item, Parameter, Shape, Type};

type Parsed<T> = Result<T, String>;

/// The types and sets that the files so far have defined.
#[derive(Default)]
pub struct Parser {
    pub types: Vec<Type>,
    sets: HashMap<String, Vec<Type>>,
    rust_names: HashMap<String, String>,
}

impl Parser {
    pub fn read_directory(&mut self, directory: &Path) -> io::Result<Vec<Item>> {
        let mut paths = fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "txt"));
        paths.sort();
        Ok(paths.iter().map(|path| self.read(path)).collect::<io::Result<Vec<_>>>()?.concat())
    }

    pub fn read(&mut self, path: &Path) -> io::Result<Vec<Item>> {
        let mut items = Vec::new();
        for (number, line) in (1..).zip(fs::read_to_string(path)?.lines()) {
            self.line(line, &mut items)
                .map_err(|why| io::Error::other(format!("{}:{number}: {why}", path.display())))?;
        }
        items.push(Item::Text(String::new()));
        Ok(items)
    }

    fn line(&mut self, line: &str, items: &mut Vec<Item>) -> Parsed<()> {
        let (word, rest) = split_word(line);
        match (word, items.last_mut()) {
            _ if line.trim_start().starts_with("//") => {}
            ("", Some(Item::Entry(entry))) if !rest.is_empty() => self.attribute(rest, entry)?,
            ("" | "typedef" | "extern" | "}", _) => items.push(Item::Text(line.into())),
            _ if line.starts_with('#') || line.starts_with("/*") => items.push(Item::Text(line.into())),
            ("=", _) => items.push(Item::Section(rest.into())),
            ("type", _) => self.define_type(rest)?,
            ("set", _) => {
                let (name, members) = rest.split_once('=').ok_or("expected `set NAME = TYPES`")?;
                self.sets.insert(name.trim().into(), self.members(members)?);
            }
            ("rust", _) => {
                let (c, rust) = rest.split_once('|').ok_or("expected `rust C_TYPE | RUST_TYPE`")?;
                self.rust_names.insert(c.trim().into(), rust.trim().into());
            }
            _ => items.push(Item::Entry(self.prototype(line)?)),
        }
        Ok(())
    }

    fn define_type(&mut self, text: &str) -> Parsed<()> {
        let (name, c, rust, same_as) = match text.split('|').map(str::trim).collect::<Vec<_>>()[..] {
            [name, c, rust] => (name, c, rust, c),
            [name, c, rust, same_as] => (name, c, rust, same_as),
            _ => return Err("expected `type NAME | C | RUST`, and perhaps `| SAME AS`".into()),
        };
        let ty = Type { name: name.into(), c: c.into(), rust: rust.into(), same_as: same_as.into(), extension: false };
        self.sets.insert(name.into(), vec![ty.clone()]);
        self.types.push(ty);
        Ok(())
    }

    fn members(&self, names: &str) -> Parsed<Vec<Type>> {
        let set = |word: &str| {
            let name = word.trim_start_matches('+');
            let types = self.sets.get(name).ok_or_else(|| format!("no type or set is named {name}"))?;
            Ok(types.iter().map(|ty| Type { extension: ty.extension || name != word, ..ty.clone() }).collect())
        };
        Ok(names.split_whitespace().map(set).collect::<Parsed<Vec<Vec<_>>>>()?.concat())
    }

    fn prototype(&self, line: &str) -> Parsed<Entry> {
        let (head, list) =
            line.strip_suffix(");").and_then(|line| line.split_once('(')).ok_or("expected a prototype")?;
        let function = self.declaration(head.trim_start_matches("_Noreturn "))?;
        let named = list.split(',').map(str::trim).filter(|text| !["void", "..."].contains(text));
        Ok(Entry {
            returns: function.shape,
            no_return: head.starts_with("_Noreturn "),
            parameters: named.map(|text| self.declaration(text)).collect::<Parsed<_>>()?,
            variadic: list.ends_with("..."),
            families: vec![Family { pattern: function.name, ..Family::default() }],
            ..Entry::default()
        })
    }

    /// Reads, for example, `const long *source`.
    fn declaration(&self, text: &str) -> Parsed<Parameter> {
        let (ty, name) = text.rsplit_once([' ', '*']).ok_or_else(|| format!("`{text}` needs a type and a name"))?;
        let c = ty.trim_start_matches("const ").trim_end_matches([' ', '*']);
        let rust = match self.rust_names.get(c) {
            Some(rust) => rust.clone(),
            None if c == "TYPE" => String::new(),
            None => return Err(format!("add a line `rust {c} | RUST_TYPE`")),
        };
        let shape = Shape { c: c.into(), rust, constant: ty.starts_with("const "), stars: text.matches('*').count() };
        Ok(Parameter { name: name.into(), shape })
    }

    fn attribute(&self, text: &str, entry: &mut Entry) -> Parsed<()> {
        let (key, value) = split_word(text);
        let name = &entry.families[0].pattern;
        match key {
            "for" => entry.families[0] = self.family(&format!("{name} for {value}"))?,
            "with" => entry.families[0] = self.family(&format!("{name}, {value}"))?,
            "also" => entry.families.push(self.family(value)?),
            "rust" => entry.rust = Some(value.into()),
            "inline" => entry.inline = Some(value.into()),
            "test" => entry.test = Some(value.into()),
            _ => return Err(format!("`{key}` is not one of for, with, also, rust, inline and test")),
        }
        Ok(())
    }

    /// Reads `NAME for TYPES, FORM, FORM`.
    fn family(&self, text: &str) -> Parsed<Family> {
        let mut parts = text.split(',').map(str::trim);
        let head = parts.next().unwrap_or_default();
        let (pattern, set) = head.split_once(" for ").unwrap_or((head, ""));
        let types = self.members(set)?;
        let mut family = Family { pattern: pattern.into(), set: set.into(), types, ..Family::default() };
        for form in parts {
            match form {
                "ctx" => family.ctx = true,
                "generic" => family.generic = true,
                "deprecated" => family.deprecated = true,
                _ => return Err(format!("`{form}` is not one of ctx, generic and deprecated")),
            }
        }
        Ok(family)
    }
}

/// The first word is empty if the line is indented.
fn split_word(line: &str) -> (&str, &str) {
    line.split_once(' ').map_or((line, ""), |(word, rest)| (word, rest.trim()))
}
