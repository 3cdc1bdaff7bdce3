//! Where a model's two files are.

use std::io::{self, BufRead};
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{Context, SHA256};

use crate::hub::Repository;

pub const DEFAULT_MODEL: &str = "Xenova/all-MiniLM-L6-v2";
const DEFAULT_REVISION: &str = "751bff37182d3f1213fa05d7196b954e230abad9";
const DEFAULT_WEIGHTS_SHA256: &str = "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1";
const DEFAULT_TOKENIZER_SHA256: &str = "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0";
const TOKENIZER: &str = "tokenizer.json";
/// In order of preference.
const WEIGHTS: [&str; 4] = ["onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx"];

#[derive(PartialEq)]
pub enum Location {
    Folder(PathBuf),
    Hub(Repository),
}

pub struct File {
    pub path: PathBuf,
    pub sha256: String,
}

pub struct Files {
    pub weights: File,
    pub tokenizer: File,
}

impl Location {
    pub fn of(name: &str, base: &Path) -> Result<Self, String> {
        let folder = base.join(name);
        match name {
            DEFAULT_MODEL => Repository::new(name, DEFAULT_REVISION).map(Self::Hub),
            _ if folder.is_dir() => Ok(Self::Folder(folder)),
            _ => {
                let (name, revision) = name.split_once('@').unwrap_or((name, "main"));
                Repository::new(name, revision).map(Self::Hub)
            }
        }
    }

    pub fn read(&self) -> Result<Files, String> {
        let is_default = matches!(self, Self::Hub(hub) if hub.is_at(DEFAULT_MODEL, DEFAULT_REVISION));
        let pinned = |sha256| is_default.then_some(sha256);
        Ok(Files {
            tokenizer: self.first_of(&[TOKENIZER], pinned(DEFAULT_TOKENIZER_SHA256))?,
            weights: self.first_of(&WEIGHTS, pinned(DEFAULT_WEIGHTS_SHA256))?,
        })
    }

    /// A kept file that fails its hash is fetched again.
    fn first_of(&self, names: &[&str], sha256: Option<&str>) -> Result<File, String> {
        let folder = match self {
            Self::Folder(folder) => folder,
            Self::Hub(hub) => &hub.folder,
        };
        let is_right = |file: &File| sha256.is_none_or(|sha256| sha256 == file.sha256);
        let kept = names.iter().map(|name| folder.join(name)).find(|path| path.is_file());
        if let Some(file) = kept.map(File::read).transpose()?.filter(is_right) {
            return Ok(file);
        }
        if let Self::Hub(hub) = self {
            for name in names {
                let Some(file) = hub.download(name)?.map(File::read).transpose()? else { continue };
                let mismatch = || format!("the downloaded {name} does not have the expected SHA-256");
                return Some(file).filter(is_right).ok_or_else(mismatch);
            }
        }
        Err(format!("it has no {}", names.join(" or ")))
    }
}

impl File {
    fn read(path: PathBuf) -> Result<Self, String> {
        let hash = || {
            let (mut file, mut hash) =
                (io::BufReader::with_capacity(1 << 16, std::fs::File::open(&path)?), Context::new(&SHA256));
            while let chunk @ [_, ..] = file.fill_buf()? {
                hash.update(chunk);
                let read = chunk.len();
                file.consume(read);
            }
            io::Result::Ok(hex::encode(hash.finish()))
        };
        Ok(Self { sha256: hash().map_err(|error| format!("{}: {error}", path.display()))?, path })
    }
}
