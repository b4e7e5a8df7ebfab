//! `ls` and `compile`, which change nothing in the lake.

use incx::Result;
use incx::project::{Node, NodeId, NodeKind, Project};
use incx::run::Runner;
use itertools::Itertools;
use serde_json::json;

use crate::args::{CompileArgs, Global, ListArgs, Listing, Selectors};
use crate::{Status, console};

pub fn list(args: &ListArgs, global: &Global) -> Result<Status> {
    let project = Project::load(&global.project_options(false))?;
    let is_wanted = |node: &&Node| {
        args.resource_type.is_empty() || args.resource_type.iter().any(|wanted| wanted == node.resource_type())
    };
    let nodes = select(&project, &args.selectors, global)?.into_iter().map(|id| project.node(id)).filter(is_wanted);
    let lines = nodes.sorted_by_key(|&node| &node.unique_id).map(|node| entry(&project, node, args.output) + "\n");
    console::answer(&lines.collect::<String>())?;
    Ok(Status::Success)
}

fn entry(project: &Project, node: &Node, listing: Listing) -> String {
    match listing {
        Listing::Selector => node.selector(),
        Listing::Name => node.name.clone(),
        Listing::Path => node.path.display().to_string(),
        Listing::Json => json!({
            "name": node.name,
            "resource_type": node.resource_type(),
            "original_file_path": node.path.to_string_lossy(),
            "unique_id": node.unique_id,
            "description": node.description,
            "config": node.config,
            "tags": node.tags,
            "depends_on": { "nodes": node.parents.iter().map(|&id| &project.node(id).unique_id).collect_vec() },
        })
        .to_string(),
    }
}

pub async fn compile(args: &CompileArgs, global: &Global) -> Result<Status> {
    let project = Project::load(&global.project_options(args.full_refresh))?;
    let selected = select(&project, &args.selectors, global)?;
    // Selecting a model selects its tests too, and it is still the model that was meant.
    let models = selected.iter().filter(|&&id| matches!(project.node(id).kind, NodeKind::Model(_)));
    let shown = selected.iter().exactly_one().ok().or(models.exactly_one().ok()).copied();
    let engine = global.open_lake(Some(project.target()))?;
    let runner = Runner::new(project, engine);
    let (mut status, mut files) = (Status::Success, 0);
    for id in selected {
        match runner.compile(id, args.full_refresh).await {
            Ok(Some(compiled)) => {
                files += 1;
                compiled.logs.iter().filter(|_| !global.quiet).for_each(console::aside);
                if shown == Some(id) {
                    console::answer(&format!("{}\n", compiled.sql.trim()))?;
                }
            }
            Ok(None) => {}
            Err(error) => {
                console::error(&error);
                status = Status::Failure;
            }
        }
    }
    if !global.quiet && shown.is_none() {
        let folder = runner.project().target_path().join("compiled");
        console::aside(format_args!("Compiled {files} node(s) to {}", folder.display()));
    }
    Ok(status)
}

pub fn select(project: &Project, selectors: &Selectors, global: &Global) -> Result<Vec<NodeId>> {
    let selection = project.select(&selectors.select, &selectors.exclude)?;
    if !global.quiet {
        project.warnings().iter().chain(&selection.unmatched).for_each(console::warning);
    }
    Ok(selection.nodes)
}
