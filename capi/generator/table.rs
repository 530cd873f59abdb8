//! What the table says, and the routines that follow from it.

/// A piece of a header, in the table's order.
#[derive(Clone)]
pub enum Item {
    Section(String),
    /// A line of C, to be copied.
    Text(String),
    Entry(Entry),
}

/// A prototype and the lines below it.
#[derive(Clone, Default)]
pub struct Entry {
    pub returns: Shape,
    pub no_return: bool,
    pub parameters: Vec<Parameter>,
    pub variadic: bool,
    pub families: Vec<Family>,
    pub rust: Option<String>,
    pub inline: Option<String>,
    pub test: Option<String>,
}

/// One pattern of names for an entry.
#[derive(Clone, Default)]
pub struct Family {
    pub pattern: String,
    /// The set's name as the table wrote it, such as `amo short ushort`.
    pub set: String,
    /// Empty for a single routine.
    pub types: Vec<Type>,
    pub ctx: bool,
    pub generic: bool,
    pub deprecated: bool,
}

/// A type that routines are made for.
#[derive(Clone)]
pub struct Type {
    pub name: String,
    pub c: String,
    pub rust: String,
    /// The basic C type that this one is; for `void`, the size of an element.
    pub same_as: String,
    /// Whether the standard does without this type where it is listed.
    pub extension: bool,
}

impl Type {
    /// The size of an element, in C.
    pub fn bytes(&self) -> String {
        if self.c == "void" { self.same_as.clone() } else { format!("sizeof({})", self.c) }
    }
}

/// The type of a parameter or a result.
#[derive(Clone, Default)]
pub struct Shape {
    /// The C type without its `const` and its stars; may be `TYPE`.
    pub c: String,
    pub rust: String,
    pub constant: bool,
    pub stars: usize,
}

impl Shape {
    pub fn is_void(&self) -> bool {
        self.c == "void" && self.stars == 0
    }

    pub fn is_typed_value(&self) -> bool {
        self.c == "TYPE" && self.stars == 0
    }
}

#[derive(Clone)]
pub struct Parameter {
    pub name: String,
    pub shape: Shape,
}

/// One C function.
pub struct Routine<'a> {
    pub name: String,
    pub entry: &'a Entry,
    pub family: &'a Family,
    pub ty: Option<&'a Type>,
    pub parameters: Vec<Parameter>,
}

pub fn entries(items: &[Item]) -> impl Iterator<Item = &Entry> {
    items.iter().filter_map(|item| if let Item::Entry(entry) = item { Some(entry) } else { None })
}

pub fn routines(items: &[Item]) -> impl Iterator<Item = Routine<'_>> {
    entries(items).flat_map(|entry| entry.families.iter().flat_map(|family| entry.routines(family)))
}

impl Entry {
    pub fn routines<'a>(&'a self, family: &'a Family) -> Vec<Routine<'a>> {
        let types: Vec<_> = if family.types.is_empty() { vec![None] } else { family.types.iter().map(Some).collect() };
        let routine = |ty: Option<&'a Type>, ctx: bool| {
            let typename = ty.map_or("", |ty| &ty.name);
            let mut name = family.pattern.replace("TYPENAME", typename).replace("SIZE", typename);
            let mut parameters = self.parameters.clone();
            if ctx {
                name = name.replacen('_', "_ctx_", 1);
                let shape = Shape { c: "shmem_ctx_t".into(), rust: "CtxHandle".into(), ..Shape::default() };
                parameters.insert(0, Parameter { name: "ctx".into(), shape });
            }
            Routine { name, entry: self, family, ty, parameters }
        };
        let forms: &[bool] = if family.ctx { &[false, true] } else { &[false] };
        forms.iter().flat_map(|&ctx| types.iter().map(move |&ty| routine(ty, ctx))).collect()
    }
}

impl Family {
    pub fn generic_name(&self) -> String {
        self.pattern.replace("TYPENAME_", "")
    }

    /// Whether `ty` is the first of this family's types to be its basic C type.
    pub fn is_distinct(&self, ty: &Type) -> bool {
        self.types.iter().find(|first| first.same_as == ty.same_as).is_some_and(|first| first.name == ty.name)
    }
}

impl Routine<'_> {
    /// The C declaration of `name` with this shape, such as `const long *source`.
    pub fn declare(&self, shape: &Shape, name: &str) -> String {
        let c = self.ty.filter(|_| shape.c == "TYPE").map_or(&shape.c, |ty| &ty.c);
        let constant = if shape.constant { "const " } else { "" };
        format!("{constant}{c} {}{name}", "*".repeat(shape.stars)).trim_end().to_owned()
    }

    pub fn c_parameters(&self) -> String {
        let mut list: Vec<_> = self.parameters.iter().map(|it| self.declare(&it.shape, &it.name)).collect();
        list.extend(self.entry.variadic.then(|| "...".into()));
        if list.is_empty() { "void".into() } else { list.join(", ") }
    }

    /// The C prototype, under another name.
    pub fn signature(&self, name: &str) -> String {
        format!("{}({})", self.declare(&self.entry.returns, name), self.c_parameters())
    }

    pub fn arguments(&self) -> String {
        join(&self.parameters, ", ", |parameter| parameter.name.clone())
    }

    pub fn takes(&self, name: &str) -> bool {
        self.parameters.iter().any(|parameter| parameter.name == name)
    }
}

pub fn join<T>(items: impl IntoIterator<Item = T>, separator: &str, text: impl FnMut(T) -> String) -> String {
    items.into_iter().map(text).collect::<Vec<_>>().join(separator)
}
