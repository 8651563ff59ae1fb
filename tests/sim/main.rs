//! The module on a virtual clock. No test here sleeps or starts a server.
//!
//! | part | job |
//! | --- | --- |
//! | `server` | a simulated server that hosts the module's own node |
//! | `world`, `oracle` | random commands on one node, and the judge of all that its clients see |
//! | `requests` | pages and nested loads under a ceiling, judged at the database |
//! | `tags` | invalidations in a cluster whose bus and nodes fail |
//! | `recovery` | transactions with old snapshots, restarts from a snapshot, and failovers that lose writes |
//! | `plain` | applications that know only `GET`, `SET` and `DEL`, on pooled and shared connections |
//! | `inboxes` | processes that wait and keep copies through inboxes, which die, stall and overflow |
//! | `seeds` | runs those kinds of random world |
//! | `auto` | `MAXLOADS auto` and lending in a pool, against a database that slows down under load |
//! | `sabotage` | shows that each notices a promise that is broken on purpose |
//! | `rules` | stories that would take too long on a real server |
//!
//! | variable | effect |
//! | --- | --- |
//! | `CACHEGUARD_SIM_STEPS` | how many steps to run in each kind of world, over as many seeds as that takes |
//! | `CACHEGUARD_SIM_SEED` | run this seed alone and print its events; with the above, start at it |

mod actions;
mod auto;
mod database;
mod inboxes;
mod layout;
mod oracle;
mod plain;
mod recovery;
mod requests;
mod rules;
mod sabotage;
mod seeds;
mod server;
mod tags;
mod world;
