//! A table's metadata from a REST catalog. No message here quotes a reply, which can hold a token.

use std::collections::HashMap;
use std::sync::Arc;

use ::iceberg::io::MemoryStorageFactory;
use ::iceberg::spec::TableMetadata;
use ::iceberg::{Catalog, CatalogBuilder, ErrorKind, NamespaceIdent, TableIdent};
use iceberg_catalog_rest::RestCatalogBuilder;

use crate::{Error, Result};
use incx_dbt::project::Attachment;

/// DuckDB's options, with the catalog's names for them.
const OPTIONS: [(&str, &str); 5] = [
    ("path", "warehouse"),
    ("endpoint", "uri"),
    ("token", "token"),
    ("oauth2_server_uri", "oauth2-server-uri"),
    ("oauth2_scope", "scope"),
];
/// The others that are read, or that change nothing for a reader.
const OTHERS: [&str; 5] =
    ["client_id", "client_secret", "authorization_type", "access_delegation_mode", "support_nested_namespaces"];

pub async fn load(catalog: &Attachment, [namespace, name]: [&str; 2]) -> Result<Option<TableMetadata>> {
    let (alias, settings) = (catalog.alias(), catalog.settings()?);
    let is_known = |name: &str| OTHERS.contains(&name) || OPTIONS.iter().any(|(known, _)| *known == name);
    let unknown = settings.keys().find(|name| !is_known(name)).map(String::as_str);
    let is_signed = settings.get("authorization_type").is_some_and(|kind| kind.eq_ignore_ascii_case("sigv4"));
    if let Some(option) = unknown.or(is_signed.then_some("authorization_type: sigv4")) {
        return Err(Error::project(format!("incx does not support `{option}` for the Iceberg catalog `{alias}`")));
    }
    let given = OPTIONS.iter().filter_map(|(option, own)| Some((own.to_string(), settings.get(*option)?.clone())));
    let mut properties: HashMap<_, _> = given.filter(|(_, value)| !value.is_empty()).collect();
    if let Some((id, secret)) = settings.get("client_id").zip(settings.get("client_secret")) {
        properties.insert("credential".to_owned(), format!("{id}:{secret}"));
    }
    let Some(uri) = properties.get_mut("uri") else {
        return Err(Error::project(format!("the Iceberg catalog `{alias}` needs an `endpoint` among its `options`")));
    };
    *uri = format!("{}{}", if uri.contains("://") { "" } else { "https://" }, uri.trim_end_matches('/'));
    let table = async {
        // Its own store is never used.
        let builder = RestCatalogBuilder::default().with_storage_factory(Arc::new(MemoryStorageFactory));
        let table = TableIdent::new(NamespaceIdent::from_strs(namespace.split('.'))?, name.to_owned());
        builder.load(alias, properties).await?.load_table(&table).await
    };
    match table.await {
        Ok(table) => Ok(Some(table.metadata().clone())),
        Err(error) if error.kind() == ErrorKind::TableNotFound => Ok(None),
        Err(error) => {
            let text = error.to_string();
            let status = ["status: ", "code: "].iter().find_map(|label| text.split_once(label)?.1.get(..3));
            let cause = match status.filter(|status| status.parse::<u16>().is_ok()) {
                Some(status) => format!("it answered with status {status}"),
                None => error.message().to_owned(),
            };
            Err(Error::storage(format!("cannot load `{namespace}.{name}` from the catalog `{alias}`: {cause}"))
                .with_hint("check its `endpoint`, its `path` and its `token` or `client_secret`"))
        }
    }
}
