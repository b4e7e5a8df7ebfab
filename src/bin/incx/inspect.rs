//! The flags that select nodes, and `ls` and `parse`, which need no lake.

use std::collections::HashMap;

use clap::{Args, ValueEnum};
use incx::Result;
use incx::project::{Manifest, Node, NodeId, Project};
use incx::run::Choice;
use itertools::Itertools;
use serde_json::{Map, Value as Json, json};

use crate::args::{Global, dbt_variable};
use crate::log::{self, Kind, Level};
use crate::{Status, console};

/// What `--output json` has unless `--output-keys` says otherwise.
const LISTED_KEYS: [&str; 11] = [
    "name",
    "resource_type",
    "package_name",
    "original_file_path",
    "unique_id",
    "source_name",
    "alias",
    "description",
    "config",
    "tags",
    "depends_on",
];

#[derive(Args)]
pub struct Selectors {
    /// Nodes to include: a name, tag:X, path:X or config.materialized:X; +X adds ancestors and X+ descendants
    #[arg(long, short, short_alias = 'm', aliases = ["models", "model"], num_args = 1.., value_name = "SELECTOR")]
    pub select: Vec<String>,
    /// Nodes to leave out
    #[arg(long, num_args = 1.., value_name = "SELECTOR")]
    pub exclude: Vec<String>,
    /// A selector of selectors.yml, in place of those
    #[arg(long, value_name = "NAME")]
    selector: Option<String>,
    /// Only these kinds of node, such as model, seed, snapshot, test, unit_test or source
    #[arg(long, alias = "resource-types", env = dbt_variable!("RESOURCE_TYPES"), num_args = 1.., value_name = "TYPE")]
    resource_type: Vec<String>,
    /// All but these kinds
    #[arg(long, alias = "exclude-resource-types", env = dbt_variable!("EXCLUDE_RESOURCE_TYPES"))]
    #[arg(num_args = 1.., value_name = "TYPE")]
    exclude_resource_type: Vec<String>,
}

impl Selectors {
    pub fn choice(&self) -> Choice {
        let words = |values: &[String]| {
            values.iter().flat_map(|value| value.split_whitespace()).map(str::to_lowercase).collect()
        };
        Choice {
            select: self.select.clone(),
            exclude: self.exclude.clone(),
            selector: self.selector.clone(),
            resource_types: words(&self.resource_type),
            exclude_resource_types: words(&self.exclude_resource_type),
            ..Choice::default()
        }
    }
}

#[derive(Args)]
pub struct ListArgs {
    #[command(flatten)]
    selectors: Selectors,
    /// What to print for each node
    #[arg(long, default_value = "selector")]
    output: Listing,
    /// With --output json, the keys of the node's manifest entry to print, such as name or config.materialized
    #[arg(long, num_args = 1.., value_name = "KEY")]
    output_keys: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Listing {
    Selector,
    Name,
    Path,
    Json,
}

pub fn list(args: &ListArgs, global: &Global) -> Result<Status> {
    let project = Project::load(&global.options_for("list", false))?;
    let mut options = global.run.options(args.selectors.choice())?;
    if options.nodes.resource_types.is_empty() {
        options.nodes.resource_types.push("default".to_owned());
    }
    let nodes = options.select(&project, &mut console::warning)?.into_iter().map(|id| project.node(id));
    let lines = nodes.sorted_by_key(|&node| &node.unique_id).map(|node| entry(&project, node, args));
    if log::is_json() {
        lines.for_each(|line| log::print(Kind("PrintEvent", "Z052"), Level::Info, &line, json!({ "msg": line })));
    } else {
        console::answer(&lines.map(|line| line + "\n").collect::<String>())?;
    }
    Ok(Status::Success)
}

fn entry(project: &Project, node: &Node, args: &ListArgs) -> String {
    match args.output {
        Listing::Selector => node.selector(),
        Listing::Name => node.listed_name(),
        Listing::Path => node.path.display().to_string(),
        Listing::Json => {
            let entry = project.manifest_entry(node.id);
            let keys = match &args.output_keys[..] {
                [] => LISTED_KEYS.to_vec(),
                keys => keys.iter().flat_map(|keys| keys.split_whitespace()).collect(),
            };
            let value = |key: &str| key.split('.').try_fold(&entry, |outer, part| outer.get(part)).cloned();
            let listed: Map<_, _> = keys.into_iter().filter_map(|key| Some((key.to_owned(), value(key)?))).collect();
            Json::Object(listed).to_string()
        }
    }
}

pub fn parse(global: &Global) -> Result<Status> {
    let project = Project::load(&global.options_for("parse", false))?;
    global.run.options(Choice::default())?.select(&project, &mut console::warning)?;
    let faults = project.nodes().iter().filter_map(|node| node.kind.error());
    let faults = faults.inspect(|fault| console::warning(fault)).count();
    let mut line = format!("Parsed {} node(s)", project.nodes().len());
    if faults > 0 {
        line += &format!(", of which {faults} cannot run");
    }
    if global.run.writes_json() {
        let manifest =
            global.invocation().lake.iter().fold(Manifest::of(&project), |manifest, lake| manifest.in_lake(lake));
        line += &format!("; wrote {}", manifest.write(&project, &HashMap::new())?.display());
    }
    console::report(line);
    Ok(if faults > 0 && global.run.warn_error { Status::BadCall } else { Status::Success })
}

pub fn select(project: &Project, selectors: &Selectors, global: &Global) -> Result<Vec<NodeId>> {
    global.run.options(selectors.choice())?.select(project, &mut console::warning)
}
