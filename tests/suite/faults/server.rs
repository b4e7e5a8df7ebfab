//! Where a test's processes keep their lake. A server is always on this machine, and is always given keys.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use futures::TryStreamExt;
use incx::{Access, Tuning};
use libtest_mimic::Trial;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::runtime::Runtime;

use crate::Checked;
use crate::sandbox::{Sandbox, Session};

/// `.ci/minio` and `.ci/azurite` set up their servers with these.
const BUCKET: &str = "incx-tests";
const ACCESS_KEY: &str = "incx-tests";
pub const SECRET_KEY: &str = "loopback-only";

const AZURE_ACCOUNT: &str = "incxtests";
/// The secret key in Base64.
const AZURE_KEY: &str = "bG9vcGJhY2stb25seQ==";

pub struct Site {
    pub sandbox: Sandbox,
    pub lake: String,
    pub env: HashMap<String, String>,
}

/// A test that needs the server, and so is ignored unless asked for.
pub fn on_minio(name: &str, test: fn(Site) -> Checked) -> Trial {
    Trial::test(format!("minio::{name}"), move || test(Site::minio()?)).with_ignored_flag(true)
}

pub fn on_azurite(name: &str, test: fn(Site) -> Checked) -> Trial {
    Trial::test(format!("azurite::{name}"), move || test(Site::azurite()?)).with_ignored_flag(true)
}

impl Site {
    pub fn local() -> Checked<Self> {
        let sandbox = Sandbox::with_base_project()?;
        Ok(Self { lake: sandbox.path("lake").display().to_string(), sandbox, env: HashMap::new() })
    }

    fn minio() -> Checked<Self> {
        Self::at_port(std::env::var("INCX_MINIO_PORT").map_err(|_| "run this test under .ci/minio")?.parse()?)
    }

    fn azurite() -> Checked<Self> {
        let port: u16 = std::env::var("INCX_AZURITE_PORT").map_err(|_| "run this test under .ci/azurite")?.parse()?;
        let sandbox = Sandbox::with_base_project()?;
        let env = [
            ("AZURE_STORAGE_ENDPOINT", format!("http://127.0.0.1:{port}/{AZURE_ACCOUNT}")),
            ("AZURE_ALLOW_HTTP", "true".into()),
            ("AZURE_STORAGE_ACCOUNT_NAME", AZURE_ACCOUNT.into()),
            ("AZURE_STORAGE_ACCOUNT_KEY", AZURE_KEY.into()),
            ("INCX_CACHE_DIR", sandbox.path("cache").display().to_string()),
        ];
        let env = env.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        Ok(Self { sandbox, lake: format!("az://{BUCKET}/{}", uuid::Uuid::new_v4()), env })
    }

    pub fn at_port(port: u16) -> Checked<Self> {
        let sandbox = Sandbox::with_base_project()?;
        let env = [
            ("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{port}")),
            ("AWS_ALLOW_HTTP", "true".into()),
            ("AWS_ACCESS_KEY_ID", ACCESS_KEY.into()),
            ("AWS_SECRET_ACCESS_KEY", SECRET_KEY.into()),
            ("AWS_EC2_METADATA_DISABLED", "true".into()),
            ("INCX_CACHE_DIR", sandbox.path("cache").display().to_string()),
        ];
        let env = env.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        Ok(Self { sandbox, lake: format!("s3://{BUCKET}/{}", uuid::Uuid::new_v4()), env })
    }

    pub fn incx(&self, arguments: &[&str]) -> Command {
        let mut command = self.sandbox.incx();
        command.envs(&self.env).env("INCX_LAKE", &self.lake).args(arguments);
        command
    }

    /// The standard output of a command that must succeed.
    pub fn run(&self, arguments: &[&str]) -> Checked<String> {
        let done = self.incx(arguments).output()?;
        super::ensure(done.status.success(), (arguments, &done))?;
        Ok(String::from_utf8(done.stdout)?)
    }

    /// It has no cache, so it sees only what the store holds.
    pub fn open(&self) -> Checked<Session> {
        let mut env = self.env.clone();
        env.insert("INCX_CACHE_MB".into(), "0".into());
        self.sandbox.open_lake(Some(&self.lake), &Tuning::default(), Access { env: Some(env), store: None })
    }

    pub fn client(&self) -> Checked<(Box<dyn ObjectStore>, &str)> {
        let folder = self.lake.rsplit('/').next().unwrap_or_default();
        if let Some(endpoint) = self.env.get("AZURE_STORAGE_ENDPOINT") {
            let builder = MicrosoftAzureBuilder::new().with_endpoint(endpoint.clone()).with_allow_http(true);
            let builder = builder.with_account(AZURE_ACCOUNT).with_access_key(AZURE_KEY);
            return Ok((Box::new(builder.with_container_name(BUCKET).build()?), folder));
        }
        let builder = AmazonS3Builder::new().with_endpoint(&self.env["AWS_ENDPOINT_URL"]).with_allow_http(true);
        let builder = builder.with_access_key_id(ACCESS_KEY).with_secret_access_key(SECRET_KEY);
        Ok((Box::new(builder.with_bucket_name(BUCKET).build()?), folder))
    }

    /// Stores an object, and gives its URL. Its folder's name is the lake's with `-raw` added.
    pub fn put(&self, name: &str, bytes: Vec<u8>) -> Checked<String> {
        let (client, folder) = self.client()?;
        let path = object_store::path::Path::parse(format!("{folder}-raw/{name}"))?;
        Runtime::new()?.block_on(client.put(&path, bytes.into()))?;
        Ok(format!("{}-raw/{name}", self.lake))
    }

    pub fn objects(&self) -> Checked<Vec<ObjectMeta>> {
        let (client, folder) = self.client()?;
        Ok(Runtime::new()?.block_on(client.list(Some(&folder.into())).try_collect())?)
    }
}

/// Starts a server with an empty bucket, which answers every conditional write with this status. Gives its port.
pub fn pretend_store(conditional_status: &'static str) -> Checked<u16> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    std::thread::spawn(move || listener.incoming().flatten().for_each(|client| _ = answer(client, conditional_status)));
    Ok(port)
}

fn answer(mut client: TcpStream, conditional_status: &str) -> std::io::Result<()> {
    let (mut request, mut head) = (BufReader::new(&client), String::new());
    while request.read_line(&mut head)? > "\r\n".len() {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    request.take(length.unwrap_or(0)).read_to_end(&mut Vec::new())?;
    let (status, body) = match () {
        () if head.contains("if-none-match") => (conditional_status, ""),
        () if head.contains("list-type=2") => ("200 OK", "<ListBucketResult></ListBucketResult>"),
        () if head.starts_with("PUT") => ("200 OK", ""),
        () => ("404 Not Found", ""),
    };
    let length = body.len();
    write!(client, "HTTP/1.1 {status}\r\netag: \"1\"\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}")
}
