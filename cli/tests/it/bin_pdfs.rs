//! `entail bin` with Ghostscript and Poppler, on the manual that Debian's libtasn1-doc ships.

use serde_json::Value;

use crate::site::{Site, each};

fn with_manual() -> Site {
    let site = Site::new().with_env("ENTAIL_BIN_CACHE", "cache");
    site.sh("zcat -f /usr/share/doc/libtasn1-doc/libtasn1.pdf* >'src/100%d.pdf'");
    site
}

#[test]
#[ignore = "needs ghostscript, poppler-utils and libtasn1-doc"]
fn a_real_pdf_shrinks_the_same_way_every_time_and_its_original_is_kept() {
    let site = with_manual();
    let report = site.json("bin ingest src/100%d.pdf --into corpus");
    let file = &report["stored"][0];
    assert_eq!(file["optimized"], true, "{file}");
    assert!(file["binary_bytes"].as_u64() < file["source_bytes"].as_u64());
    assert_eq!(site.sh("find cache/bin -type f | wc -l"), "1\n");
    site.sh("grep -q 'Abstract Syntax Notation One' corpus/100%d.md; entail bin evict corpus
             pdftotext $(entail bin fetch corpus) - | grep 'Abstract Syntax Notation One'
             cmp src/*.pdf $(entail bin fetch corpus --original)");

    // A timestamp would differ by now, and so would anything that depends on the zone or the name.
    site.sh("sleep 1; mkdir other; cp src/*.pdf other/renamed.PDF; cp src/*.pdf other/twin.pdf");
    let again =
        site.bash("TZ=Asia/Tokyo entail bin migrate other --cache new --json").exits(0).json();
    assert_eq!(each(&again["stored"], "binary_key"), [file["binary_key"].as_str().unwrap(); 2]);
    assert_eq!(again["sent_bytes"], report["sent_bytes"]);
}

#[test]
#[ignore = "needs ghostscript, poppler-utils and libtasn1-doc"]
fn each_reason_to_keep_the_original_is_given() {
    let site = with_manual();
    site.sh(r#"mv src/*.pdf whole.pdf; cd src; make="gs -q -dFirstPage=5 -dLastPage=5"
        $make -sDEVICE=pdfimage8 -r30 -o scan.pdf ../whole.pdf
        $make -sDEVICE=pdfwrite -sOwnerPassword=a -o restricted.pdf ../whole.pdf
        $make -sDEVICE=pdfwrite -sOwnerPassword=a -sUserPassword=b -o secret.pdf ../whole.pdf
        head -c 9000 ../whole.pdf >torn.pdf"#);
    let reason = |file: &Value| {
        assert_eq!((&file["optimized"], &file["binary_key"]), (&false.into(), &file["source_key"]));
        file["reason"].as_str().unwrap().to_owned()
    };
    let report = site.json("bin migrate src");
    for (at, words) in ["encrypted", "scan", "encrypted", "broken"].into_iter().enumerate() {
        assert!(reason(&report["stored"][at]).contains(words), "{words}: {report}");
    }

    // Each of these stands in for Ghostscript.
    site.sh("mkdir tools; ln -s $(which pdftotext pdfinfo sleep cp) tools; ln -s $(which gs) tools/real");
    for (number, (stand_in, options, words)) in [
        ("", "", "apt install ghostscript"),
        ("exec real -dLastPage=9 \"$@\"", "", "% of the text"),
        ("cp in.pdf out.pdf", "", "no smaller"),
        ("exec sleep 60", "--time-limit 1", "time limit"),
        ("exec real \"$@\"", "--memory-limit 20MiB", "memory limit"),
        ("exit 1", "--no-optimize", "is off"),
    ]
    .into_iter()
    .enumerate()
    {
        if !stand_in.is_empty() {
            site.sh(&format!(
                "printf '#!/bin/sh\\n%s\\n' '{stand_in}' >tools/gs; chmod +x tools/gs"
            ));
        }
        let ingest =
            format!("PATH=$PWD/tools entail bin ingest whole.pdf --into {number} {options} --json");
        let report = site.bash(&ingest).exits(0).json();
        assert!(reason(&report["stored"][0]).contains(words), "{words}: {report}");
    }
}
