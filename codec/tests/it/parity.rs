//! The parity against the arithmetic of docs/format.md, written out here with no tables.

use entail_codec::stripe::{Code, Coefficient};
use proptest::prelude::*;

const BASIS: [u16; 16] = [
    0x0001, 0xACCA, 0x3C0E, 0x163E, 0xC582, 0xED2E, 0x914C, 0x4012, 0x6C98, 0x10D8, 0x6A72, 0xB900,
    0xFDB8, 0xFB34, 0xFF38, 0x991E,
];

fn polynomial(symbol: u16) -> u16 {
    (0..16).filter(|bit| symbol >> bit & 1 == 1).fold(0, |sum, bit| sum ^ BASIS[bit])
}

fn times(a: u16, b: u16) -> u16 {
    let product = (0..16).rev().fold(0u32, |sum, bit| {
        let doubled = sum << 1 ^ if sum & 0x8000 != 0 { 0x1002D } else { 0 };
        doubled ^ if b >> bit & 1 == 1 { u32::from(a) } else { 0 }
    });
    product as u16
}

fn inverse(a: u16) -> u16 {
    (1..16)
        .fold((1, a), |(result, power), _| {
            let power = times(power, power);
            (times(result, power), power)
        })
        .0
}

fn specified(k: usize, m: usize, parity: usize, data: usize) -> u16 {
    if k == 1 {
        return 1;
    }
    let first = m.next_power_of_two();
    let point = |n: usize| polynomial(n as u16);
    (first..(first + k).next_power_of_two()).filter(|&n| n != first + data).fold(1, |c, n| {
        times(c, times(point(parity) ^ point(n), inverse(point(first + data) ^ point(n))))
    })
}

fn codes() -> impl Iterator<Item = (usize, usize, Code)> {
    let pairs = (1..16).flat_map(|k| (1..=16 - k).map(move |m| (k, m)));
    pairs.map(|(k, m)| (k.into(), m.into(), Code::try_from((k, m)).unwrap()))
}

pub fn member(code: Code, target: usize, sources: &[usize], members: &[Vec<u8>]) -> Vec<u8> {
    let longest = sources.iter().map(|&source| members[source].len()).max().unwrap();
    let mut sum = vec![0; longest.next_multiple_of(64)];
    for (coefficient, &source) in code.coefficients(target, sources).iter().zip(sources) {
        coefficient.add_product(&mut sum, &members[source]);
    }
    sum
}

#[test]
fn every_code_has_the_specified_coefficients() {
    for (k, m, code) in codes() {
        for parity in 0..m {
            let found = code.coefficients(k + parity, &Vec::from_iter(0..k));
            for (data, coefficient) in found.iter().enumerate() {
                assert_eq!(polynomial(coefficient.0), specified(k, m, parity, data), "{code}");
            }
        }
    }
}

#[test]
fn codes_outside_the_limits_are_refused() {
    for text in ["0+1", "10+7", "2", "2+x", "255+255", "-1+2"] {
        assert!(text.parse::<Code>().is_err(), "{text}");
    }
}

proptest! {
    #![proptest_config(crate::seeded(150))]

    #[test]
    fn a_lane_is_low_bytes_then_high_bytes(factor: u16, lane in prop::collection::vec(any::<u8>(), 64)) {
        let mut product = [0; 64];
        Coefficient(factor).add_product(&mut product, &lane);
        for i in 0..32 {
            let symbol = |lane: &[u8]| polynomial(u16::from_le_bytes([lane[i], lane[32 + i]]));
            prop_assert_eq!(symbol(&product), times(polynomial(factor), symbol(&lane)));
        }
    }

    #[test]
    fn any_k_members_rebuild_any_other(
        (k, m, code) in prop::sample::select(codes().collect::<Vec<_>>()),
        order in Just(Vec::from_iter(0..16usize)).prop_shuffle(),
        mut members in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..9000), 15),
    ) {
        members.truncate(k);
        for parity in k..k + m {
            members.push(member(code, parity, &Vec::from_iter(0..k), &members));
        }
        let order: Vec<_> = order.into_iter().filter(|&member| member < k + m).collect();
        let mut expected = members[order[k]].clone();
        let rebuilt = member(code, order[k], &order[..k], &members);
        expected.resize(rebuilt.len(), 0);
        prop_assert_eq!(rebuilt, expected);
    }
}
