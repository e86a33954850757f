//! The files of services that `cluster apply` publishes. They travel as they were written, so a
//! member's error names the same file and line as the author's would.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    Files, Result, ServiceConfig,
    catalog::Catalog,
    service::slots,
    syntax::{
        Table, Value,
        document::Document,
        files::{Author, Reader},
        vocabulary,
    },
};

/// Beside a member's own file. It holds the passwords and certificates that services may name.
pub const SHARED_FOLDER: &str = "cluster-files";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SharedFiles {
    files: Vec<SharedFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct SharedFile {
    path: String,
    text: String,
}

impl SharedFiles {
    /// A file and those that it includes.
    pub fn gather(path: &Path, files: &dyn Files) -> Result<Self> {
        let mut reader = Reader::new(files);
        let main = reader.main_file(path)?;
        let (entries, mut included) = (main.parse()?, Vec::new());
        let root = Table::new(&main, &entries, 0);
        for entry in root.get("include").into_iter().flat_map(Value::items) {
            included.extend(reader.included_files(entry)?);
        }
        let files = [&main].into_iter().chain(&included).map(|document| SharedFile {
            path: document.path.display().to_string(),
            text: document.text().to_owned(),
        });
        Ok(Self { files: files.collect() })
    }

    pub fn of_text(text: &str) -> Self {
        Self { files: vec![SharedFile { path: "services.toml".into(), text: text.into() }] }
    }

    /// With the passwords and certificates in a member's [`SHARED_FOLDER`].
    pub fn services_on(&self, folder: &Path, files: &dyn Files) -> Result<Vec<Arc<ServiceConfig>>> {
        self.read(&Confined(Some((folder, files))))
    }

    /// Without a look at those, which only members need to have.
    pub fn services(&self) -> Result<Vec<Arc<ServiceConfig>>> {
        self.read(&Confined(None))
    }

    fn read(&self, files: &Confined) -> Result<Vec<Arc<ServiceConfig>>> {
        let (mut catalog, mut keys) = (Catalog::default(), &vocabulary::SHARED_FILE);
        for SharedFile { path, text } in &self.files {
            let document = Document::new(Path::new(path), text.as_bytes(), files);
            let entries = document.parse()?;
            let root = Table::new(&document, &entries, 0);
            root.allow_only(std::mem::replace(&mut keys, &vocabulary::INCLUDED_FILE))?;
            catalog.add_file(root)?;
        }
        let services = catalog.finish()?;
        services.iter().try_for_each(|service| slots::refuse_gaps(service))?;
        Ok(services)
    }
}

struct Confined<'a>(Option<(&'a Path, &'a dyn Files)>);

impl Files for Confined<'_> {
    fn read(&self, path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
        self.0.ok_or(io::ErrorKind::NotFound)?.1.read(path, max_bytes)
    }

    fn expand(&self, _directory: &Path, _pattern: &str) -> io::Result<Vec<PathBuf>> {
        Ok(Vec::new())
    }

    fn canonical(&self, path: &Path) -> PathBuf {
        path.to_owned()
    }

    fn author(&self) -> Author<'_> {
        Author::Cluster { folder: self.0.map(|(folder, _)| folder) }
    }
}
