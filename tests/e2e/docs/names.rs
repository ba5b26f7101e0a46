//! The flags, variables and chart values in the manual, against `--help` and the chart.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde_json::Value;
use test_bed::{Process, Product};

use super::{Page, assert_none, pages, sources};

const PROGRAM: &str = "talos-reconciler";
/// Other programs' flags that the manual mentions without their command.
const FOREIGN_FLAGS: &[&str] = &[
    "--cloud-provider",
    "--from",
    "--key",
    "--keyless",
    "--only",
    "--rounds",
    "--samples",
    "--set-file",
    "--use-user-role",
    "--values",
    "--wait-for-jobs",
    "--workspace",
];
/// The first is read by the tests, and the second is set by the chart.
const VARIABLES_WITHOUT_FLAG: &[&str] =
    &["TALOS_RECONCILER_BIN_DIR", "TALOS_RECONCILER_KUBEPRISM_PORT"];

/// All that the binaries' help texts name.
struct Help {
    /// The words in each command's help. The key is the subcommand, such as `["setup", "rbac"]`.
    commands: BTreeMap<Vec<String>, BTreeSet<String>>,
    lambda: BTreeSet<String>,
}

impl Help {
    async fn read() -> Result<Self> {
        let product = Product::new("", "")?;
        let (mut commands, mut queue) = (BTreeMap::new(), vec![Vec::<String>::new()]);
        while let Some(path) = queue.pop() {
            let args: Vec<_> = path.iter().map(String::as_str).chain(["--help"]).collect();
            let help = product.run(&args).await?.exited(0)?.stdout;
            let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
            let names = listed.map_while(|line| line.strip_prefix("  ")?.split(' ').next());
            for name in names.filter(|name| !matches!(*name, "" | "help")) {
                queue.push([&path[..], &[name.to_owned()]].concat());
            }
            commands.insert(path, defined_in(&help));
        }
        let mut lambda = product.command("talos-reconciler-lambda")?;
        let help = Process::spawn(lambda.arg("--help"))?.wait().await?.exited(0)?.stdout;
        Ok(Self { commands, lambda: defined_in(&help) })
    }

    fn has_anywhere(&self, name: &str) -> bool {
        self.commands.values().chain([&self.lambda]).any(|names| names.contains(name))
    }

    /// The flags in a command that it does not accept. Other programs' commands have none.
    fn unknown_flags<'a>(&self, words: &'a [String]) -> Vec<&'a str> {
        let args = words.strip_prefix(&[PROGRAM.to_owned()]).unwrap_or(words);
        let subcommand = self.commands.iter().rfind(|(path, _)| args.starts_with(path));
        let flags = args.iter().filter(|word| word.starts_with("--"));
        let flags = flags.filter_map(|word| word.split(['=', ')']).next());
        match subcommand {
            Some((path, names)) if !path.is_empty() || args.len() < words.len() => {
                flags.filter(|flag| !names.contains(*flag)).collect()
            }
            _ if args.first().is_some_and(|word| word.starts_with("--")) => {
                flags.filter(|it| !self.has_anywhere(it) && !FOREIGN_FLAGS.contains(it)).collect()
            }
            _ => Vec::new(),
        }
    }

    fn problems(&self, page: &Page) -> Vec<String> {
        let mut problems = Vec::new();
        for command in page.commands() {
            let variables = command.iter().flat_map(|word| words(word));
            let variables = variables.filter(|word| word.starts_with("TALOS_RECONCILER_"));
            let variables = variables.filter(|word| !VARIABLES_WITHOUT_FLAG.contains(word));
            let variables = variables.filter(|word| !self.has_anywhere(word));
            for name in self.unknown_flags(&command).into_iter().chain(variables) {
                problems.push(format!("{}: {name}", page.path.display()));
            }
        }
        problems
    }
}

/// The flags and variables that a help text defines, as opposed to those that it only mentions.
fn defined_in(help: &str) -> BTreeSet<String> {
    let headings = help.lines().map(str::trim).filter(|line| line.starts_with('-'));
    let flags = headings.filter_map(|line| words(line).find(|word| word.starts_with("--")));
    let variables = help.split("[env:").skip(1).filter_map(|rest| words(rest.trim_start()).next());
    flags.chain(variables).map(String::from).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_ascii_alphanumeric() && it != '-' && it != '_')
}

/// The chart's values and the config's keys, which the manual writes in the same dotted way.
struct Settings {
    values: Value,
    config_schema: Value,
    /// Every word in the repository's source, in lower case and without underscores.
    vocabulary: BTreeSet<String>,
}

impl Settings {
    fn read() -> Result<Self> {
        let sources = sources()?;
        let vocabulary = sources.iter().flat_map(|(_, text)| words(text));
        let vocabulary = vocabulary.map(|word| word.to_lowercase().replace('_', ""));
        Ok(Self {
            values: serde_saphyr::from_str(include_str!("../../../infra/chart/values.yaml"))?,
            config_schema: serde_json::from_str(include_str!(
                "../../../docs/ccm-config.schema.json"
            ))?,
            vocabulary: vocabulary.collect(),
        })
    }

    /// A value whose default is `{}` takes any key.
    fn is_value(&self, path: &str) -> bool {
        let found = path.split('.').try_fold(&self.values, |parent, key| {
            let is_open = parent.as_object().is_some_and(|keys| keys.is_empty());
            if is_open { Some(parent) } else { parent.get(key) }
        });
        found.is_some()
    }

    /// The path may start at any depth, as a key of a rule does.
    fn is_config_key(schema: &Value, path: &str) -> bool {
        let found = path.split('.').try_fold(schema, |parent, key| parent["properties"].get(key));
        let mut children = schema.as_object().into_iter().flat_map(|keys| keys.values());
        found.is_some() || children.any(|child| Self::is_config_key(child, path))
    }

    /// The unknown name in a code span such as `wake.enabled: false`, `wake.replicas` or
    /// `useDaemonSet`. Hosts and files have dots too, so a dotted name counts only if it is given a
    /// value or starts like one of ours. Any other name only has to occur in the source.
    fn unknown_in<'a>(&self, span: &'a str) -> Option<&'a str> {
        let name = span.split(": ").next()?;
        let is_word = |word: &str| {
            word.starts_with(|it: char| it.is_ascii_lowercase())
                && word.chars().all(|it| it.is_ascii_alphanumeric())
        };
        if !name.split('.').all(is_word) || name.ends_with(".yaml") {
            return None;
        }
        let exists = |path| self.is_value(path) || Self::is_config_key(&self.config_schema, path);
        let is_unknown = match name.split_once('.') {
            Some((root, _)) => (name != span || exists(root)) && !exists(name),
            None => {
                let is_camel_case =
                    name.contains(char::is_uppercase) && !name.contains(char::is_numeric);
                is_camel_case && !self.vocabulary.contains(&name.to_lowercase())
            }
        };
        is_unknown.then_some(name)
    }

    fn problems(&self, page: &Page) -> Result<Vec<String>> {
        let mut values = Vec::new();
        for command in page.commands() {
            let assignments = command.windows(2).filter(|pair| pair[0].starts_with("--set"));
            let assignments = assignments.flat_map(|pair| pair[1].split(','));
            values.extend(assignments.filter_map(|it| Some(it.split_once('=')?.0.to_owned())));
        }
        for block in page.blocks.iter().filter(|block| block.text.starts_with("# values.yaml")) {
            values.extend(paths(&serde_saphyr::from_str(&block.text)?));
        }
        let values = values.iter().map(String::as_str).filter(|path| !self.is_value(path));
        let unknown = values.chain(page.spans().filter_map(|span| self.unknown_in(span)));
        Ok(unknown.map(|name| format!("{}: {name}", page.path.display())).collect())
    }
}

/// The dotted path of every key in nested maps.
fn paths(map: &Value) -> Vec<String> {
    let mut all = Vec::new();
    for (key, value) in map.as_object().into_iter().flatten() {
        all.push(key.clone());
        all.extend(paths(value).iter().map(|below| format!("{key}.{below}")));
    }
    all
}

#[tokio::test]
async fn every_flag_and_variable_exists() -> Result<()> {
    let help = Help::read().await?;
    assert_none(&pages()?.iter().flat_map(|page| help.problems(page)).collect::<Vec<_>>());

    let mistakes = "```sh\ntalos-reconciler setup rbac --relay \\\n --url a | kubectl --any\n```\n\
        `--dry-run`, `--dry`, `check --all` and `TALOS_RECONCILER_DRY=true`";
    assert_eq!(
        help.problems(&Page::new("a", mistakes)),
        ["a: --url", "a: --dry", "a: --all", "a: TALOS_RECONCILER_DRY"]
    );
    Ok(())
}

#[test]
fn every_chart_value_and_config_key_exists() -> Result<()> {
    let (settings, mut problems) = (Settings::read()?, Vec::new());
    for page in pages()? {
        problems.extend(settings.problems(&page)?);
    }
    assert_none(&problems);

    let mistakes = "```yaml\n# values.yaml\nwake: {enabled: true, pods: 2}\n```\n\
        `--set omni=true,relay.on=true`, `wakes.enabled: false`, `reconciler.force`, `useDaemon`";
    assert_eq!(
        settings.problems(&Page::new("a", mistakes))?,
        ["a: relay.on", "a: wake.pods", "a: wakes.enabled", "a: reconciler.force", "a: useDaemon"]
    );
    Ok(())
}
