//! One walk over a parsed template, at load.
//!
//! It refuses unknown functions, fields, variables and templates, compiles literal patterns, and
//! puts a call to [`COUNT`] around every value and into every body, so that nothing runs uncounted.
//! A call to [`FACT`] goes around every fact.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::{replace, take};
use std::sync::Arc;

use gotmpl::parse::{
    ActionNode, BranchNode, CommandNode, DefineNode, Expr, ListNode, Node, PipeNode, Pos, SmolStr,
};
use reconciler_model::names::quoted;
use reconciler_model::{FactKind, OptionalFact};

use super::MAIN;
use super::functions::{COUNT, FACT, FUNCTIONS, SHOW, TAG};
use crate::pattern::Pattern;
use crate::read::Reader;
use crate::read::problem::{Diagnostic, diagnostic, suggest};
use crate::rule::facts::{self, GROUPS};
use crate::rule::pci::PciFilter;
use crate::semver::{self, Constraint};

/// Functions that upstream's docs show with the subject first, where its code wants it last. A call
/// in that order is valid and has a result, so it is no error.
const SUBJECT_LAST: [&str; 5] = ["trimPrefix", "trimSuffix", "replace", "hasPrefix", "hasSuffix"];
const NOWHERE: Pos = Pos { offset: 0, line: 0 };

/// A template that is ready to run.
#[derive(Default)]
pub(super) struct Prepared {
    pub(super) trees: BTreeMap<SmolStr, ListNode>,
    pub(super) literals: HashMap<Arc<str>, Arc<Pattern>>,
    pub(super) optional_facts: BTreeSet<OptionalFact>,
    pub(super) warnings: Vec<Diagnostic>,
}

pub(super) fn trees(
    main: ListNode,
    defined: Vec<DefineNode>,
    reader: &mut Reader,
) -> Result<Prepared, Diagnostic> {
    let mut trees = BTreeMap::from([(SmolStr::from(MAIN), main)]);
    for DefineNode { name, body, .. } in defined {
        if trees.insert(name.clone(), body).is_some() {
            return Err(diagnostic(format!("{} is defined twice", quoted(&name)), "rename one"));
        }
    }
    let names = trees.keys().cloned().collect();
    let mut walk =
        Walk { reader, names, variables: Vec::new(), loops: 0, found: Prepared::default() };
    for (name, tree) in &mut trees {
        let dot = if name == MAIN { Kind::Facts } else { Kind::Unknown };
        walk.variables = vec![("$".into(), dot)];
        walk.list(tree, dot)?;
    }
    Ok(Prepared { trees, ..walk.found })
}

/// What is known of a value before there is a machine.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Facts,
    /// Texts by name, such as the tags.
    Map,
    /// Items that each have these fields.
    List(&'static [&'static str]),
    /// One value with these fields.
    Record(&'static [&'static str]),
    Scalar,
    Unknown,
}

impl Kind {
    fn of(kind: FactKind) -> Self {
        match kind {
            FactKind::Text => Self::Scalar,
            FactKind::Map => Self::Map,
            FactKind::List(fields) => Self::List(fields),
        }
    }

    /// What `range` goes through.
    fn item(self) -> Self {
        if let Self::List(fields) = self { Self::Record(fields) } else { Self::Scalar }
    }

    /// What the function `name` returns.
    fn returned_by(name: &str) -> Self {
        match name {
            "semver" => Self::Record(&semver::FIELDS),
            "pciMatch" => Self::of(OptionalFact::PciDevices.kind()),
            _ => Self::Unknown,
        }
    }
}

struct Walk<'a> {
    reader: &'a mut Reader,
    names: Vec<SmolStr>,
    variables: Vec<(SmolStr, Kind)>,
    loops: usize,
    found: Prepared,
}

impl Walk<'_> {
    fn list(&mut self, list: &mut ListNode, dot: Kind) -> Result<(), Diagnostic> {
        let scope = self.variables.len();
        list.nodes.iter_mut().try_for_each(|node| self.node(node, dot))?;
        self.variables.truncate(scope);
        let pipe = pipeline(call(COUNT, [Expr::String(NOWHERE, "".into())]));
        list.nodes.insert(0, Node::Action(ActionNode { pos: NOWHERE, pipe }));
        Ok(())
    }

    fn node(&mut self, node: &mut Node, dot: Kind) -> Result<(), Diagnostic> {
        match node {
            Node::Action(ActionNode { pipe, .. }) => {
                self.pipe(pipe, dot)?;
                pipe.commands.extend(pipe.decl.is_empty().then(|| call(SHOW, [])));
            }
            Node::If(branch) => self.branch(branch, dot, false, |_| dot)?,
            Node::With(branch) => self.branch(branch, dot, false, |value| value)?,
            Node::Range(branch) => self.branch(branch, dot, true, Kind::item)?,
            Node::Template(call) if !self.names.contains(&call.name) => {
                let message = format!("the template {} is not defined", quoted(&call.name));
                return Err(diagnostic(message, "define it in the same value"));
            }
            Node::Template(call) => {
                _ = call.pipe.as_mut().map(|pipe| self.pipe(pipe, dot)).transpose()?
            }
            Node::Break(_) | Node::Continue(_) if self.loops == 0 => {
                return Err(diagnostic("break or continue is outside a range", "remove it"));
            }
            Node::List(list) => self.list(list, dot)?,
            Node::Text(_) | Node::Define(_) | Node::Break(_) | Node::Continue(_) => {}
        }
        Ok(())
    }

    /// `inner` gives the body's dot from the pipeline's value.
    fn branch(
        &mut self,
        branch: &mut BranchNode,
        dot: Kind,
        is_loop: bool,
        inner: impl Fn(Kind) -> Kind,
    ) -> Result<(), Diagnostic> {
        let scope = self.variables.len();
        let inner = inner(self.pipe(&mut branch.pipe, dot)?);
        if is_loop {
            self.variables[scope..].iter_mut().for_each(|(_, kind)| *kind = inner);
        }
        self.loops += usize::from(is_loop);
        self.list(&mut branch.body, inner)?;
        self.loops -= usize::from(is_loop);
        branch.else_body.iter_mut().try_for_each(|body| self.list(body, dot))?;
        self.variables.truncate(scope);
        Ok(())
    }

    fn pipe(&mut self, pipe: &mut PipeNode, dot: Kind) -> Result<Kind, Diagnostic> {
        let mut kind = Kind::Unknown;
        for (place, mut command) in take(&mut pipe.commands).into_iter().enumerate() {
            let is_lookup = lookup(&command).is_some();
            kind = self.command(&mut command, dot, place > 0)?;
            pipe.commands.extend([command, call(COUNT, [])]);
            pipe.commands.extend(is_lookup.then(|| call(FACT, [])));
        }
        for name in &pipe.decl {
            if pipe.is_assign {
                let held = self.variable(name)?;
                *held = if *held == kind { kind } else { Kind::Unknown };
            } else {
                self.variables.push((name.clone(), kind));
            }
        }
        Ok(kind)
    }

    fn command(
        &mut self,
        command: &mut CommandNode,
        dot: Kind,
        piped: bool,
    ) -> Result<Kind, Diagnostic> {
        let lookup = lookup(command);
        match &mut command.args[..] {
            [Expr::Identifier(_, name), args @ ..] => {
                self.function(name, args, piped)?;
                for (place, arg) in args.iter_mut().enumerate() {
                    // In a map lookup, only the entry that is found counts as read, and not the
                    // map.
                    match lookup.as_deref().filter(|_| place == 0) {
                        Some(name) => match self.value(arg, dot)? {
                            of @ (Kind::Facts | Kind::Unknown) => self.field(of, name)?,
                            of => of,
                        },
                        None => self.traced(arg, dot)?,
                    };
                    let value = replace(arg, Expr::Nil(NOWHERE));
                    *arg = Expr::Pipe(NOWHERE, pipeline(call(COUNT, [value])));
                }
                Ok(Kind::returned_by(name))
            }
            [value] if !piped => self.traced(value, dot),
            _ => Err(diagnostic(
                "arguments are given to something that is not a function",
                r#"put the function first, and read a tag with '-' in its name as index .Tags "a-b""#,
            )),
        }
    }

    fn function(&mut self, name: &str, args: &[Expr], piped: bool) -> Result<(), Diagnostic> {
        let Some((_, takes, _)) = FUNCTIONS.iter().find(|(known, ..)| *known == name) else {
            let hint = match facts::names().iter().find(|fact| fact.eq_ignore_ascii_case(name)) {
                Some(fact) => format!("did you mean .{fact}?"),
                None => suggest(name, &FUNCTIONS.each_ref().map(|(name, ..)| *name)),
            };
            return Err(diagnostic(format!("there is no function {}", quoted(name)), hint));
        };
        let given = args.len() + usize::from(piped);
        if !takes.contains(&given) {
            let least = if takes.start() == takes.end() { "" } else { "at least " };
            let hint = format!("it takes {least}{}, and a piped value is the last", takes.start());
            return Err(diagnostic(format!("{name} cannot take {given} arguments"), hint));
        }
        match args {
            [Expr::String(_, source), ..] if name.starts_with("regex") => {
                self.found.literals.insert(source.clone(), self.reader.patterns.compile(source)?);
            }
            [Expr::String(_, text), ..] if name == "semverCompare" => _ = Constraint::parse(text)?,
            [Expr::String(_, text), ..] if name == "pciMatch" => _ = PciFilter::parse(text)?,
            [Expr::Field(..), .., Expr::String(..)] if !piped && SUBJECT_LAST.contains(&name) => {
                let message =
                    format!("{name} works on its last argument, which is a constant here");
                self.found.warnings.push(diagnostic(message, "put the fact last, or pipe it in"));
            }
            _ => {}
        }
        Ok(())
    }

    /// A value that counts as a fact if it is a field.
    fn traced(&mut self, expr: &mut Expr, dot: Kind) -> Result<Kind, Diagnostic> {
        let is_field = is_field(expr);
        let kind = self.value(expr, dot)?;
        if is_field && kind != Kind::Facts {
            let field = replace(expr, Expr::Nil(NOWHERE));
            *expr = Expr::Pipe(NOWHERE, pipeline(call(FACT, [field])));
        }
        Ok(kind)
    }

    fn value(&mut self, expr: &mut Expr, dot: Kind) -> Result<Kind, Diagnostic> {
        let (mut kind, fields) = match expr {
            Expr::Dot(_) => return Ok(dot),
            Expr::Pipe(_, pipe) => return self.pipe(pipe, dot),
            Expr::Identifier(_, name) => {
                return self.function(name, &[], false).map(|()| Kind::Unknown);
            }
            Expr::Field(_, fields) => (dot, fields),
            Expr::Variable(_, name, fields) => (*self.variable(name)?, fields),
            Expr::Chain(_, inner, fields) => (self.value(inner, dot)?, fields),
            _ => return Ok(Kind::Scalar),
        };
        let mut is_tag = false;
        for name in &*fields {
            is_tag = kind == Kind::Map;
            kind = self.field(kind, name)?;
        }
        if is_tag && let Some(tag) = fields.pop() {
            let args =
                [replace(expr, Expr::Nil(NOWHERE)), Expr::String(NOWHERE, tag.as_str().into())];
            *expr = Expr::Pipe(NOWHERE, pipeline(call(TAG, args)));
        }
        Ok(kind)
    }

    fn field(&mut self, of: Kind, name: &str) -> Result<Kind, Diagnostic> {
        // An unknown value, such as the dot in a `define`, may be the facts.
        if matches!(of, Kind::Facts | Kind::Unknown)
            && let Some(fact) = OptionalFact::ALL.iter().find(|fact| fact.name() == name)
        {
            self.found.optional_facts.insert(*fact);
            return Ok(Kind::of(fact.kind()));
        }
        let hint = match of {
            Kind::Unknown => return Ok(Kind::Unknown),
            Kind::Map => return Ok(Kind::Scalar),
            Kind::Record(fields) if fields.contains(&name) => return Ok(Kind::Scalar),
            Kind::Facts if GROUPS.contains(&name) => return Ok(Kind::Facts),
            Kind::Facts => match facts::kinds().find(|(fact, _)| *fact == name) {
                Some((_, kind)) => return Ok(Kind::of(kind)),
                None => suggest(name, &facts::names()),
            },
            Kind::Record(fields) => suggest(name, fields),
            Kind::List(_) => "a list has no fields; use len, index or range".into(),
            Kind::Scalar => {
                "a plain value has no fields; inside with and range, write $.Zone".into()
            }
        };
        Err(diagnostic(format!("there is no field {}", quoted(&format!(".{name}"))), hint))
    }

    fn variable(&mut self, name: &str) -> Result<&mut Kind, Diagnostic> {
        let found = self.variables.iter_mut().rfind(|(known, _)| known == name);
        found.map(|(_, kind)| kind).ok_or_else(|| {
            diagnostic(
                format!("there is no variable {}", quoted(name)),
                "declare it first, with :=",
            )
        })
    }
}

fn is_field(expr: &Expr) -> bool {
    match expr {
        Expr::Field(..) | Expr::Chain(..) => true,
        Expr::Variable(_, _, fields) => !fields.is_empty(),
        _ => false,
    }
}

/// The name that the command looks up, as `index .Tags "a-b"` does.
fn lookup(command: &CommandNode) -> Option<Arc<str>> {
    match &command.args[..] {
        [Expr::Identifier(_, function), _, Expr::String(_, name)] if function == "index" => {
            Some(name.clone())
        }
        _ => None,
    }
}

fn call<const N: usize>(function: &str, args: [Expr; N]) -> CommandNode {
    let function = Expr::Identifier(NOWHERE, function.into());
    CommandNode { pos: NOWHERE, args: [function].into_iter().chain(args).collect() }
}

fn pipeline(command: CommandNode) -> PipeNode {
    PipeNode { pos: NOWHERE, decl: Vec::new(), commands: vec![command], is_assign: false }
}
