//! One simulated process's view of a store in memory, in which a chosen operation fails.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;

/// A real client's error shows its request, whose query may be a credential. Tests check that this one is redacted.
const ERROR_MESSAGE: &str = "the store is down at memory://lake?sig=hunter2";

/// The failure of one store operation.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    /// How many operations succeed before the one that fails.
    pub operation_index: usize,
    /// The operation is carried out, and only its response is lost.
    pub takes_effect: bool,
    /// Every later operation fails too, as after a crash. Otherwise the process gets to clean up.
    pub is_permanent: bool,
}

/// A store that logs its operations and injects a [`Fault`]. As in a cloud store, a rename is a copy and then a delete.
#[derive(Clone)]
pub struct FaultyStore {
    files: Arc<InMemory>,
    state: Arc<Mutex<FaultState>>,
    has_hook: Arc<AtomicBool>,
}

/// What the clones of a [`FaultyStore`] share.
#[derive(Default)]
struct FaultState {
    fault: Option<Fault>,
    is_disconnected: bool,
    /// The label of each operation so far.
    operations: Vec<String>,
    hook: Option<OperationHook>,
}

/// Is called before an operation, with its label.
type OperationHook = Box<dyn FnMut(&str) + Send>;

impl FaultyStore {
    pub fn new(files: &Arc<InMemory>, fault: Option<Fault>) -> Self {
        let state = Arc::new(Mutex::new(FaultState { fault, ..FaultState::default() }));
        Self { files: files.clone(), state, has_hook: Arc::default() }
    }

    /// Has `hook` run before each operation, with the operation's label. A hook can change the store, as a
    /// second process would.
    pub fn before_each_operation(&self, hook: impl FnMut(&str) + Send + 'static) {
        self.state.lock().hook = Some(Box::new(hook));
        self.has_hook.store(true, Ordering::Relaxed);
    }

    /// Fails whatever the process still has under way, and returns the label of each operation that it made, such as
    /// `put checkpoints/job/manifest`.
    pub fn disconnect(&self) -> Vec<String> {
        let mut state = self.state.lock();
        state.is_disconnected = true;
        state.hook = None;
        std::mem::take(&mut state.operations)
    }

    fn intercept<T>(&self, verb: &str, path: &Path, operation: impl Future<Output = Result<T>>) -> Result<T> {
        if self.has_hook.load(Ordering::Relaxed) {
            // The hook waits for store calls of its own, which need the Tokio thread that this call is blocking.
            tokio::task::block_in_place(|| self.run_or_fail(verb, path, operation))
        } else {
            self.run_or_fail(verb, path, operation)
        }
    }

    fn run_or_fail<T>(
        &self,
        verb: &str,
        path: &Path,
        operation: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let store_error = || Error::Generic { store: "faulty", source: ERROR_MESSAGE.into() };
        let run = || operation.now_or_never().expect("a store in memory never waits");
        let mut state = self.state.lock();
        if state.is_disconnected {
            return Err(store_error());
        }
        let label = operation_label(verb, path);
        if let Some(hook) = &mut state.hook {
            hook(&label);
        }
        let index = state.operations.len();
        state.operations.push(label);

        match state.fault {
            Some(fault) if fault.operation_index == index => {
                state.is_disconnected = fault.is_permanent;
                if fault.takes_effect {
                    run()?;
                }
                Err(store_error())
            }
            _ => run(),
        }
    }
}

/// The verb and the path without its numbers and ids, so that a step of the commit protocol has the same label at every
/// checkpoint.
fn operation_label(verb: &str, path: &Path) -> String {
    let stem = |part| str::split(part, ['-', '=', '.']).next().unwrap().trim_matches(char::is_numeric);
    let stems: Vec<&str> = path.as_ref().split('/').map(stem).collect();
    format!("{verb} {}", stems.join("/"))
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a faulty store")
    }
}

impl fmt::Debug for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Resets a file's modification time, so that an input file from the repository is still the one that a checkpoint
/// fixture began to read.
fn without_time(file: ObjectMeta) -> ObjectMeta {
    ObjectMeta { last_modified: Default::default(), ..file }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.intercept("put", path, self.files.put_opts(path, payload, options))
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        unreachable!("these jobs write small files")
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let verb = if options.head { "head" } else { "get" };
        let result = self.intercept(verb, path, self.files.get_opts(path, options))?;
        Ok(GetResult { meta: without_time(result.meta), ..result })
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let delete = move |path: Result<Path>| {
            let path = path?;
            store.intercept("delete", &path, store.files.delete(&path))?;
            Ok(path)
        };
        paths.map(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let listing = self.files.list(prefix).map_ok(without_time).try_collect::<Vec<_>>();
        match self.intercept("list", &prefix.cloned().unwrap_or_default(), listing) {
            Ok(files) => stream::iter(files).map(Ok).boxed(),
            Err(error) => stream::iter([Err(error)]).boxed(),
        }
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let folder = prefix.cloned().unwrap_or_default();
        let listing = self.intercept("list", &folder, self.files.list_with_delimiter(prefix))?;
        Ok(ListResult { objects: listing.objects.into_iter().map(without_time).collect(), ..listing })
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.intercept("copy", to, self.files.copy_opts(from, to, options))
    }
}
