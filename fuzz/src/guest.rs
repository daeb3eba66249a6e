//! What other people's programs write.

use std::fs;

use crate::{Seeds, forms::*};

pub mod image {
    use entail_sandbox::{ImageLimits, unpack};

    use super::*;

    pub fn seeds() -> Seeds {
        let mut tar = tar::Builder::new(Vec::new());
        let header = |kind| {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(kind);
            header.set_mode(0o755);
            header.set_size(0);
            header
        };
        for path in ["usr/bin/sh", "usr/.wh.old", "usr/.wh..wh..opq", &"long/".repeat(30)[1..149]] {
            tar.append_data(&mut header(tar::EntryType::Regular), path, &[][..]).expect("a Vec");
        }
        for (kind, path, to) in [(b'2', "bin", "/usr/bin"), (b'1', "bin/dash", "bin/sh")] {
            tar.append_link(&mut header(tar::EntryType::new(kind)), path, to).expect("a Vec");
        }
        vec![tar.into_inner().expect("a Vec")]
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        // A zstd frame may ask for a window of 128 MiB, which would count as a finding.
        let bytes = Some(bytes).filter(|bytes| !bytes.starts_with(&[0x28, 0xb5]))?;
        let folder = tempfile::tempdir().expect("a temporary folder");
        let (image, root) = (folder.path().join("image"), folder.path().join("root"));
        fs::write(&image, bytes).expect("a temporary file");
        let unpacked = unpack(&image, &root, ImageLimits { bytes: 1 << 20, entries: 100 });
        let left = fs::read_dir(&folder).expect("it is still there").count();
        assert_eq!(left, 1 + usize::from(unpacked.is_ok()));
        unpacked.ok().map(drop)
    }
}

pub mod rows {
    use entail_sandbox::{Declared, OutputFile, check};
    use serde_json::json;

    use super::*;

    pub fn seeds() -> Seeds {
        texts([
            "n,text,number,boolean\r\n5,\"a\nb\",1e3,TRUE\n",
            "{\"n\":5,\"text\":\"\\u00e9\"}\n",
        ])
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        let out = tempfile::tempdir().expect("a temporary folder");
        fs::write(out.path().join("rows"), bytes).expect("a temporary file");
        let files = [OutputFile { path: "rows".into(), bytes: bytes.len() as u64 }];
        let optional = |kind| json!({ "name": kind, "kind": kind, "optional": true });
        any(["csv", "json_lines"].map(|format| {
            let count = json!({ "name": "n", "kind": "integer" });
            let columns = [count, optional("text"), optional("number"), optional("boolean")];
            let min_cell = json!({ "column": "n", "least": 5 });
            let rows = json!({ "format": format, "columns": columns, "max_rows": 9, "min_cell": min_cell });
            let declared = json!({ "path": "rows", "contract": { "rows": rows } });
            let declared: Declared = serde_json::from_value(declared).expect("it is well formed");
            check(&[declared], out.path(), &files).expect("the file can be read").is_ok()
        }))
    }
}

pub mod wrapper {
    use entail_bin::{
        Key, Object, Pointer,
        wrapper::{Description, claims, fresh, patch},
    };

    use super::*;

    fn pointer() -> Pointer {
        let object = |fill, bytes| Object { key: Key::new([fill; 32], "a.pdf".as_ref()), bytes };
        Pointer { working: object(1, 70), source: object(2, 100) }
    }

    pub fn seeds() -> Seeds {
        texts([
            "\u{feff}---\r\na: &x [1, {b: 'c'}]\r\nbinary_asset:\r\n  note: |+\r\n    n\r\n\r\n# c\r\nz: *x\r\n...\r\n",
            "---\n{\n\"binary_asset\": {\"size_bytes\": 100}\n}\n---\nBody",
            &fresh("a.pdf", &Description::default(), &pointer()),
        ])
    }

    pub fn run(old: &[u8]) -> Option<()> {
        let new = patch(old, &pointer()).ok()?;
        assert_eq!(claims(&new).expect("what was written is read").pointer, Some(pointer()));
        let same = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
        assert!(new[same..].ends_with(&old[same..]));
        Some(())
    }
}
