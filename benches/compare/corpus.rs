//! The folders that are archived. Each is built once, from a fixed seed, and kept.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::measure::succeed;

const LINUX: &str = "/usr/src/linux-source-6.1.tar.xz";
const MB: u64 = 1_000_000;

pub struct Corpus {
    pub name: String,
    pub path: PathBuf,
}

impl Corpus {
    pub fn named(name: &str, work: &Path) -> Result<Self> {
        match name {
            "linux" => Self::built(work, name, |path| {
                ensure!(Path::new(LINUX).exists(), "{LINUX} is missing: install Debian's linux-source-6.1");
                succeed(Command::new("tar").args(["--strip-components=1", "-xf", LINUX, "-C"]).arg(path))
            }),
            // Like a camera's card: three quarters photos, one quarter videos.
            "random" => Self::built(work, name, |path| {
                let mut random = fastrand::Rng::with_seed(1);
                for photo in 0..375 {
                    let size = random.u64(MB..7 * MB);
                    noise(&path.join(format!("{:02}/photo-{photo}.jpg", photo / 25)), size, &mut random)?;
                }
                for video in 0..5 {
                    noise(&path.join(format!("{video:02}/video.mp4")), 100 * MB, &mut random)?;
                }
                Ok(())
            }),
            path => Ok(Self { name: path.to_owned(), path: fs::canonicalize(path)? }),
        }
    }

    /// Each file has other content, of about 200 bytes.
    pub fn small_files(work: &Path, files: usize, per_folder: usize) -> Result<Self> {
        Self::built(work, &format!("{files}-files-{per_folder}-a-folder"), |path| {
            for file in 0..files {
                let folder = path.join(format!("{:03}/{:03}", file / per_folder / 100, file / per_folder % 100));
                if file % per_folder == 0 {
                    fs::create_dir_all(&folder)?;
                }
                fs::write(folder.join(format!("file-{file:07}.txt")), format!("line of file {file}\n").repeat(10))?;
            }
            Ok(())
        })
    }

    pub fn one_big_file(work: &Path) -> Result<Self> {
        Self::built(work, "big", |path| noise(&path.join("disk.img"), 5000 * MB, &mut fastrand::Rng::with_seed(5)))
    }

    pub fn one_huge_file(work: &Path) -> Result<Self> {
        Self::built(work, "huge", |path| noise(&path.join("disk.img"), 20_000 * MB, &mut fastrand::Rng::with_seed(2)))
    }

    fn built(work: &Path, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<Self> {
        let path = work.join("corpora").join(name);
        if !path.exists() {
            eprintln!("building the corpus {name}");
            fs::create_dir_all(work.join("corpora"))?;
            let unfinished = tempfile::tempdir_in(work)?;
            fill(unfinished.path())?;
            fs::rename(unfinished.keep(), &path)?;
        }
        Ok(Self { name: name.to_owned(), path })
    }

    pub fn assert_restored_at(&self, restored: &Path) -> Result<()> {
        succeed(Command::new("diff").args(["-rq", "--no-dereference"]).arg(&self.path).arg(restored))
    }
}

fn noise(path: &Path, size: u64, random: &mut fastrand::Rng) -> Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    let mut file = File::create(path)?;
    let mut buffer = vec![0; MB as usize];
    for start in (0..size).step_by(MB as usize) {
        random.fill(&mut buffer);
        file.write_all(&buffer[..(size - start).min(MB) as usize])?;
    }
    Ok(())
}
