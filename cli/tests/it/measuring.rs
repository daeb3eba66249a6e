//! The verbs of an engineer who counts drive-hours.

use crate::site::Site;

#[test]
fn bench_drive_comes_near_its_prediction_and_gives_the_drives_own_order_a_turn() {
    let site = Site::new();
    site.put("large", 24 << 20);
    let site = site.archived();
    let line = format!("bench drive {} --extents 16 --size 256KiB", site.holders("large")[0]);
    for _ in 0..2 {
        let row = site.json(&line)[0].clone();
        let ratio = row["drive_seconds"].as_f64().unwrap()
            / row["predicted_drive_seconds"].as_f64().unwrap();
        assert!(row["extents"] == 16 && (0.5..2.0).contains(&ratio), "{row}");
    }
    let records: serde_json::Value =
        serde_json::from_slice(&site.read("home/node/drives.json")).unwrap();
    let rivalry = &records["experience"].as_object().unwrap().values().next().unwrap()["rivalry"];
    assert_eq!([&rivalry[0]["batches"], &rivalry[1]["batches"]], [1, 1]);
    site.fails("bench drive E00020L9", "holds no data");
}

#[test]
fn order_prints_each_id_once_and_names_a_bad_line() {
    let site = Site::bare();
    site.sh(r"printf 'ID;Start_Block;End_Block\nfar;690000;694000\nnear;1000;5000\n' > good.csv");
    let order = site.ok("order good.csv --media LTO-9").text();
    assert!(["near\nfar", "far\nnear"].contains(&order.trim()), "{order}");
    site.sh(r"printf 'id,start_block,end_block\na,1,2\nb,9,x\n' > bad.csv");
    site.fails("order bad.csv --media LTO-9", "line 3");
}
