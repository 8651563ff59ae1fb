//! The settings with which a database leaves rows out of a result and still reports success.

use anyhow::{Result, bail, ensure};
use sqlx::{Executor, MySqlConnection, Row};

use crate::database::plainly;
use crate::text::printable;

/// With `row_security` off, a query that a policy would filter fails. `gin_fuzzy_search_limit`
/// keeps a random part of the matches. Other servers that speak this protocol lack either.
pub const POSTGRES_ALL_ROWS: &str = "\
    SELECT set_config(name, CASE name WHEN 'row_security' THEN 'off' ELSE '0' END, true) \
    FROM pg_settings WHERE name IN ('row_security', 'gin_fuzzy_search_limit')";

pub const ROW_SECURITY_HINT: &str = "the query would see only some rows; use a role with \
    BYPASSRLS, or if those rows are all that you want, begin it with SET LOCAL row_security = on;";

/// Some servers let only privileged users set it.
pub const MYSQL_LIST_ALL_WARNINGS: &str = "SET SESSION max_error_count = 65535";

/// `group_concat_max_len`, `max_allowed_packet`, an interruption, `max_recursive_iterations` or
/// `LIMIT ROWS EXAMINED`, and two limits of time.
const WARNINGS_OF_A_CUT: [&str; 6] = ["1260", "1301", "1317", "1931", "1969", "3024"];

/// Fails unless the warnings of the last statement show that its result was whole.
pub async fn check_mysql_warnings(connection: &mut MySqlConnection) -> Result<()> {
    let mut show = async |what: &str| connection.fetch_all(what).await.map_err(plainly);
    let warnings = show("SHOW WARNINGS").await?;
    for warning in &warnings {
        if WARNINGS_OF_A_CUT.contains(&warning.try_get_unchecked(1)?) {
            let message: &[u8] = warning.try_get_unchecked(2)?;
            bail!("the server cut the result short: {}", printable(message));
        }
    }
    // Not every server that speaks this protocol can count them.
    if let Ok([count]) = show("SHOW COUNT(*) WARNINGS").await.as_deref() {
        let count: usize = count.try_get_unchecked::<&str, _>(0)?.parse()?;
        ensure!(
            count <= warnings.len(),
            "the query gave {count} warnings, too many to tell whether the server cut the result \
             short; mend what SHOW WARNINGS names after it"
        );
    }
    Ok(())
}
