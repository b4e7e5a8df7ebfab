//! Resources that build nothing here: exposures, and dbt's semantic layer. They are nodes for selectors and artifacts.

use std::collections::HashMap;

use serde_json::Value as Json;

use super::Loader;
use crate::Result;
use crate::project::config::as_list;
use crate::project::node::Need;
use crate::project::{Body, Draft, NodeId, Resource, Setting, Yaml, items};

pub(super) const DECLARED: [Resource; 4] =
    [Resource::Exposure, Resource::SemanticModel, Resource::Metric, Resource::SavedQuery];

impl Loader {
    pub(super) fn declared(&self, resource: Resource, entry: &Yaml, folders: &[String]) -> Result<Draft> {
        let name = entry.name(&format!("this {}", resource.name()), &self.jinja)?;
        let mut draft = self.draft(resource, folders, &[&name], entry.place.clone(), Body::Nothing);
        let node = &mut draft.node;
        node.configure(Setting::of_entry(entry, "meta tags group", &self.jinja)?);
        node.description = entry.string("description", &self.jinja)?.unwrap_or_default();
        // The semantic layer has Jinja of its own.
        node.properties = if resource == Resource::Exposure { self.properties_of(entry)? } else { entry.written() };
        for call in
            ["depends_on", "model"].into_iter().flat_map(|key| as_list(&node.properties[key])).filter_map(Json::as_str)
        {
            match call.trim().strip_prefix("metric(").and_then(|rest| rest.rsplit(['\'', '"']).nth(1)) {
                Some(metric) => draft.needs.push(Need::Metric(metric.to_owned())),
                None => draft.calls.push(call.to_owned()),
            }
        }
        for key in ["type_params", "query_params"] {
            add_needs(&node.properties[key], &mut draft.needs);
        }
        Ok(draft)
    }
}

/// Finds the measures and metrics in the parameters of any type of metric, or of a saved query.
fn add_needs(parameters: &Json, needs: &mut Vec<Need>) {
    for (key, value) in parameters.as_object().into_iter().flatten() {
        let names =
            as_list(value).iter().filter_map(|item| Some(item.get("name").unwrap_or(item).as_str()?.to_owned()));
        match key.as_str() {
            "measure" | "base_measure" | "conversion_measure" => needs.extend(names.map(Need::Measure)),
            "metrics" | "numerator" | "denominator" => needs.extend(names.map(Need::Metric)),
            _ => add_needs(value, needs),
        }
    }
}

/// Adds the parents that drafts need, as indexes of drafts. One that is not there is passed over.
pub(super) fn link_needs(drafts: &mut [Draft]) {
    let mut providers = HashMap::new();
    for (index, Draft { node, .. }) in drafts.iter().enumerate().filter(|(_, draft)| draft.enabled) {
        match node.resource {
            Resource::Metric => providers.extend([(Need::Metric(node.name.clone()), index)]),
            Resource::SemanticModel => {
                let names = items(&node.properties["measures"]).filter_map(|measure| measure["name"].as_str());
                providers.extend(names.map(|name| (Need::Measure(name.to_owned()), index)));
            }
            _ => {}
        }
    }
    for Draft { node, needs, .. } in drafts {
        node.parents.extend(needs.iter().filter_map(|need| Some(NodeId(*providers.get(need)?))));
    }
}
