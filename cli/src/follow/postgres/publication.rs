//! The publication, which tells the server whose changes to send.

use super::catalog::Catalog;

/// The statements that make it publish all changes of the followed tables, and of no others.
pub fn statements(catalog: &Catalog, name: &str) -> Vec<String> {
    let mut tables = Vec::from_iter(
        catalog
            .relations
            .iter()
            .filter(|r| r.is_top)
            .map(|r| &*r.name),
    );
    tables.sort_unstable();
    tables.dedup();
    let tables = tables.join(", ");
    let Some(publication) = &catalog.publication else {
        return vec![format!("CREATE PUBLICATION {name} FOR TABLE {tables};")];
    };
    let mut statements = Vec::new();
    if !publication.has_all_changes {
        statements.push(format!(
            "ALTER PUBLICATION {name} SET (publish = 'insert, update, delete, truncate', \
             publish_via_partition_root = false);"
        ));
    }
    if !publication.has_all_tables && (publication.has_others || !catalog.is_published()) {
        statements.push(format!("ALTER PUBLICATION {name} SET TABLE {tables};"));
    }
    statements
}

/// Whether this role may run them. `may_create` is its right on the database.
pub fn may_change(catalog: &Catalog, may_create: bool) -> bool {
    let mut named = catalog
        .relations
        .iter()
        .filter(|r| r.is_top || !r.is_partition);
    let publication = catalog.publication.as_ref();
    named.all(|relation| relation.is_owned) && publication.map_or(may_create, |p| p.is_owned)
}
