use std::collections::HashMap;
use std::future::Ready;
use std::sync::{Arc, Mutex};

use cacheguard_client::{BoxError, CacheGuard, Error, Options, Value};
use cacheguard_harness::{Builder, Cluster, PATIENCE, Reply, Server, wait_until};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use tokio::sync::watch;
use tokio::task::JoinHandle;

pub trait Connection: ConnectionLike + Clone + Send + Sync + 'static {}
impl<C: ConnectionLike + Clone + Send + Sync + 'static> Connection for C {}

pub struct World<C> {
    pub guard: CacheGuard<C>,
    /// What `on_error` has heard.
    pub errors: Arc<Mutex<Vec<String>>>,
    /// A lone server is a cluster of one here: its commands are never redirected.
    pub cache: Cluster,
}

/// No lease lapses unless the test says so, and the slow log records every command.
pub fn builder() -> Builder {
    Server::builder()
        .config(r#"cacheguard.policies "* LEASE 1h TTL 1h STALE 1h BACKOFF 5s""#)
        .config("slowlog-log-slower-than 0\nslowlog-max-len 100000")
}

pub async fn connect(url: &str) -> MultiplexedConnection {
    let config = redis::AsyncConnectionConfig::new()
        .set_connection_timeout(Some(PATIENCE))
        .set_response_timeout(Some(PATIENCE));
    let client = redis::Client::open(url).unwrap();
    client
        .get_multiplexed_async_connection_with_config(&config)
        .await
        .unwrap()
}

/// A guard with connections of its own.
pub fn guard_for(server: &Server) -> cacheguard_client::Builder {
    CacheGuard::builder(redis::Client::open(server.url()).unwrap())
}

/// Speaks RESP3, and the cluster RESP2.
pub async fn server() -> World<MultiplexedConnection> {
    let server = builder().start();
    let connection = connect(&format!("{}?protocol=resp3", server.url())).await;
    World::new(
        connection,
        Cluster {
            nodes: vec![server],
        },
    )
}

pub async fn cluster() -> World<impl Connection> {
    let cluster = Cluster::start(builder());
    let client = ClusterClient::builder([cluster.nodes[0].url()])
        .connection_timeout(PATIENCE)
        .response_timeout(PATIENCE);
    let connection = client.build().unwrap().get_async_connection().await;
    World::new(connection.unwrap(), cluster)
}

impl<C: Connection> World<C> {
    fn new(connection: C, cache: Cluster) -> Self {
        let errors = Arc::<Mutex<Vec<String>>>::default();
        let heard = errors.clone();
        let guard = CacheGuard::new(connection)
            .on_error(move |error| heard.lock().unwrap().push(error.to_string()));
        Self {
            guard,
            errors,
            cache,
        }
    }

    pub fn everywhere(&self, line: &str) -> Vec<Reply> {
        let nodes = self.cache.nodes.iter();
        let replies: Vec<Reply> = nodes.map(|node| node.client().call(line)).collect();
        assert!(
            !matches!(replies[0], Reply::Error(_)),
            "{line}: {replies:?}"
        );
        replies
    }

    pub fn lease(&self, key: &str) -> String {
        self.cache.call(format!("CG.GET {key}")).items()[2].text()
    }

    /// How often the command of this name has run.
    pub fn ran(&self, name: &str) -> usize {
        let logs = self.everywhere("SLOWLOG GET -1");
        let entries = logs.iter().flat_map(Reply::items);
        entries
            .filter(|it| it.items()[3].items()[0] == name)
            .count()
    }

    pub fn wait_for_commands(&self, name: &str, count: usize) {
        wait_until("the commands have run", || self.ran(name) >= count);
    }

    /// Starts a reader.
    pub fn read(
        &self,
        key: &str,
        db: &Database,
        options: Options,
    ) -> JoinHandle<Result<Value, Error>> {
        let (guard, key, loader) = (self.guard.clone(), key.to_owned(), db.one());
        tokio::spawn(async move { guard.get_or_load(&key, loader, options).await })
    }

    pub async fn get(&self, key: &str, db: &Database) -> Result<Value, Error> {
        self.guard.get_or_load(key, db.one(), patient()).await
    }
}

pub fn patient() -> Options {
    Options {
        timeout: PATIENCE,
        ..Options::default()
    }
}

pub fn some(text: &str) -> Value {
    Some(text.into())
}

pub fn broken(_: String) -> Ready<Result<Value, BoxError>> {
    std::future::ready(Err("the database is down".into()))
}

type Rows = HashMap<String, Vec<u8>>;
type Query<T> = BoxFuture<'static, Result<T, BoxError>>;

/// A stand-in for the database that records its queries and can hold them up.
#[derive(Clone)]
pub struct Database {
    rows: Arc<Rows>,
    queries: Arc<Mutex<Vec<Vec<String>>>>,
    held: watch::Sender<bool>,
}

impl Database {
    pub fn new(rows: impl IntoIterator<Item = (impl Into<String>, impl Into<Vec<u8>>)>) -> Self {
        let rows = rows.into_iter().map(|(key, row)| (key.into(), row.into()));
        Self {
            rows: Arc::new(rows.collect()),
            queries: Arc::default(),
            held: watch::Sender::new(false),
        }
    }

    pub fn held(self) -> Self {
        self.held.send_replace(true);
        self
    }

    pub fn release(&self) {
        self.held.send_replace(false);
    }

    pub fn queries(&self) -> Vec<Vec<String>> {
        self.queries.lock().unwrap().clone()
    }

    pub fn many(&self) -> impl Fn(Vec<String>) -> Query<Rows> + Send + Sync + use<> {
        let db = self.clone();
        move |keys| {
            let mut rows = Rows::clone(&db.rows);
            rows.retain(|key, _| keys.contains(key));
            db.queries.lock().unwrap().push(keys);
            let mut held = db.held.subscribe();
            async move { Ok(held.wait_for(|held| !held).await.map(|_| rows)?) }.boxed()
        }
    }

    pub fn one(&self) -> impl Fn(String) -> Query<Value> + Send + Sync + use<> {
        let many = self.many();
        move |key| {
            many(vec![key])
                .map(|rows| Ok(rows?.into_values().next()))
                .boxed()
        }
    }
}
