//! The small part of OpenPGP (RFC 9580) that Omni needs: signing with a version 4 Ed25519 key.
//!
//! A whole implementation would add some hundred crates, to write one packet of 119 bytes.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use ring::signature::Ed25519KeyPair;

use super::OmniKeyError;

const SIGNATURE_PACKET: u8 = 2;
const SECRET_KEY_PACKET: u8 = 5;
const SECRET_SUBKEY_PACKET: u8 = 7;

const CREATION_TIME: u8 = 2;
const KEY_LIFETIME: u8 = 9;
const ISSUER_KEY_ID: u8 = 16;
const ISSUER_FINGERPRINT: u8 = 33;

const VERSION: u8 = 4;
const BINARY_DOCUMENT: u8 = 0;
const EDDSA: u8 = 22;
const HASH_SHA256: u8 = 8;
/// What follows the algorithm in a key: the curve's OID, and the start of a compressed point.
const ED25519: &[u8] = b"\x09\x2B\x06\x01\x04\x01\xDA\x47\x0F\x01\x01\x07\x40";
/// The version, the time, the algorithm, the curve and the point.
const PUBLIC_PART_LENGTH: u8 = 51;

pub(super) struct SecretKey {
    pair: Ed25519KeyPair,
    pub(super) fingerprint: Vec<u8>,
    /// In Unix seconds.
    pub(super) created: u32,
    /// In seconds. Without one, the key does not expire.
    pub(super) lifetime: Option<u32>,
}

impl SecretKey {
    /// Reads the primary key of an armoured private key block.
    pub(super) fn parse(armour: &str) -> Result<Self, OmniKeyError> {
        let bytes = dearmour(armour).ok_or(OmniKeyError::Damaged)?;
        let mut packets = Reader(&bytes);
        let Some((SECRET_KEY_PACKET, body)) = packets.packet() else {
            return Err(OmniKeyError::Damaged);
        };
        let (created, point) = public_part(Reader(body)).ok_or(OmniKeyError::NotEd25519)?;
        let (public, secret) = body.split_at(PUBLIC_PART_LENGTH.into());
        let [0, secret @ ..] = secret else { return Err(OmniKeyError::HasPassphrase) };
        let pair = key_pair(Reader(secret), point).ok_or(OmniKeyError::Damaged)?;
        let hashed = [&[0x99, 0, PUBLIC_PART_LENGTH], public].concat();
        let fingerprint = digest(&SHA1_FOR_LEGACY_USE_ONLY, &hashed).as_ref().to_vec();
        let lifetime = std::iter::from_fn(|| packets.packet())
            .take_while(|(tag, _)| *tag != SECRET_SUBKEY_PACKET)
            .filter(|(tag, _)| *tag == SIGNATURE_PACKET)
            .find_map(|(_, signature)| key_lifetime(Reader(signature)));
        Ok(Self { pair, fingerprint, created, lifetime })
    }

    /// A detached signature of `message`, dated `time`.
    pub(super) fn sign(&self, message: &[u8], time: u32) -> Vec<u8> {
        // A signature that is older than its key is invalid, and our clock may be a little behind.
        let time = time.max(self.created).to_be_bytes();
        let subpackets = [
            &[5, CREATION_TIME][..],
            &time,
            &[9, ISSUER_KEY_ID],
            &self.fingerprint[12..],
            &[22, ISSUER_FINGERPRINT, VERSION],
            &self.fingerprint,
        ]
        .concat();
        let head = [VERSION, BINARY_DOCUMENT, EDDSA, HASH_SHA256, 0, subpackets.len() as u8];
        let mut body = [&head[..], &subpackets].concat();
        let trailer = [VERSION, 0xFF, 0, 0, 0, body.len() as u8];
        let hash = digest(&SHA256, &[message, &body, &trailer].concat());
        // No unhashed subpackets, then the start of the hash, then the two halves of the signature.
        body.extend([0, 0].iter().chain(&hash.as_ref()[..2]));
        body.extend(self.pair.sign(hash.as_ref()).as_ref().chunks(32).flat_map(integer));
        [&[0xC0 | SIGNATURE_PACKET, body.len() as u8][..], &body].concat()
    }
}

/// The bytes between the `BEGIN` and `END` lines, without the headers and the checksum.
fn dearmour(armour: &str) -> Option<Vec<u8>> {
    let (_, rest) = armour.split_once("-----BEGIN PGP PRIVATE KEY BLOCK-----")?;
    let lines = rest.split_once("-----END")?.0.lines().map(str::trim);
    let is_checksum = |line: &str| line.starts_with('=') && line.len() == 5;
    let is_data = |line: &&str| !line.contains(':') && !is_checksum(line);
    BASE64_STANDARD.decode(lines.filter(is_data).collect::<String>()).ok()
}

/// When the key was made, and its point.
fn public_part(mut key: Reader<'_>) -> Option<(u32, &[u8])> {
    let version = key.byte()?;
    let created = key.number(4)?;
    let algorithm = key.byte()?;
    let is_ed25519 = (version, algorithm, key.take(ED25519.len())?) == (VERSION, EDDSA, ED25519);
    is_ed25519.then_some((created, key.take(32)?))
}

fn key_pair(mut secret: Reader<'_>, point: &[u8]) -> Option<Ed25519KeyPair> {
    // The seed is stored as an integer, so one in 256 has lost a leading zero.
    let length = secret.number(2)?.div_ceil(8) as usize;
    let mut seed = vec![0; 32_usize.checked_sub(length)?];
    seed.extend(secret.take(length)?);
    Ed25519KeyPair::from_seed_and_public_key(&seed, point).ok()
}

/// The lifetime that a self-signature gives its key.
fn key_lifetime(mut signature: Reader<'_>) -> Option<u32> {
    signature.take(4)?;
    let length = signature.number(2)?;
    let mut hashed = Reader(signature.take(length as usize)?);
    loop {
        let mut subpacket = Reader(hashed.sized()?);
        // The top bit only marks a subpacket as critical.
        if subpacket.byte()? & 0x7F == KEY_LIFETIME {
            return subpacket.number(4).filter(|seconds| *seconds > 0);
        }
    }
}

/// A multiprecision integer: its number of bits, and its bytes without leading zeros.
fn integer(bytes: &[u8]) -> Vec<u8> {
    let bytes = &bytes[bytes.iter().take_while(|byte| **byte == 0).count()..];
    let bits = bytes.first().map_or(0, |first| 8 * bytes.len() - first.leading_zeros() as usize);
    [&(bits as u16).to_be_bytes(), bytes].concat()
}

/// Bytes that have not been read yet. Each method gives `None` if there are too few.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn number(&mut self, length: usize) -> Option<u32> {
        Some(self.take(length)?.iter().fold(0, |number, byte| number << 8 | u32::from(*byte)))
    }

    /// A length of one, two or five bytes, and that many bytes.
    fn sized(&mut self) -> Option<&'a [u8]> {
        let length = match self.number(1)? {
            short @ ..192 => short,
            255 => self.number(4)?,
            first => ((first - 192) << 8) + self.number(1)? + 192,
        };
        self.take(length as usize)
    }

    /// A packet's tag and body. Omni writes the current header, and GnuPG the legacy one.
    fn packet(&mut self) -> Option<(u8, &'a [u8])> {
        match self.byte()? {
            header @ 0xC0.. => Some((header & 0x3F, self.sized()?)),
            header => {
                let length = self.number(1 << (header & 3))?;
                Some((header >> 2 & 0x0F, self.take(length as usize)?))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use ring::signature::KeyPair;

    use super::*;

    /// A key of the second 1,000 whose seed starts with a zero, and a self-signature for a day.
    fn packets() -> Vec<u8> {
        let seed = Vec::from_iter(0..32);
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).unwrap();
        let public = [&[VERSION, 0, 0, 3, 0xE8, EDDSA], ED25519, pair.public_key().as_ref()];
        let key = [&public.concat()[..], &[0], &integer(&seed), &[0, 0]].concat();
        let long = [&[192, 8, 20][..], &[0; 199]].concat();
        let hashed = [&long[..], &[5, 0x80 | KEY_LIFETIME, 0, 1, 0x51, 0x80]].concat();
        let signature = [&[VERSION, 0x13, EDDSA, HASH_SHA256, 0, 208][..], &hashed].concat();
        [&[0xC5, key.len() as u8][..], &key, &[0xC2, 192, 22], &signature].concat()
    }

    fn parse(packets: &[u8]) -> Result<SecretKey, OmniKeyError> {
        let data = BASE64_STANDARD.encode(packets);
        SecretKey::parse(&format!(
            "-----BEGIN PGP PRIVATE KEY BLOCK-----\r\nVersion: 1\r\n\r\n{data}\r\n=AAAA\r\n-----END"
        ))
    }

    #[test]
    fn a_key_with_a_short_seed_is_read_with_its_lifetime() {
        let key = parse(&packets()).unwrap();
        assert_eq!((key.created, key.lifetime), (1000, Some(86400)));
    }

    #[test]
    fn a_key_of_another_kind_is_told_from_a_damaged_one() {
        let with = |index: usize, byte| {
            let mut packets = packets();
            packets[index] = byte;
            parse(&packets).err()
        };
        assert_eq!(with(7, 1), Some(OmniKeyError::NotEd25519));
        assert_eq!(with(53, 254), Some(OmniKeyError::HasPassphrase));
        assert_eq!(with(60, 0xFF), Some(OmniKeyError::Damaged));
    }

    #[test]
    fn no_damage_changes_what_a_key_signs_with() {
        let good = packets();
        let public = *parse(&good).unwrap().pair.public_key();
        for index in 0..good.len() {
            let with = |byte: u8| [&good[..index], &[byte], &good[index + 1..]].concat();
            for damaged in [good[..index].to_vec(), with(0), with(0x83), with(0xFF)] {
                if let Ok(key) = parse(&damaged) {
                    assert_eq!(key.pair.public_key().as_ref(), public.as_ref());
                }
            }
        }
    }

    #[test]
    fn a_signature_is_never_older_than_its_key() {
        let key = parse(&packets()).unwrap();
        assert_eq!(key.sign(b"a", 999), key.sign(b"a", 1000));
        assert_ne!(key.sign(b"a", 1001), key.sign(b"a", 1000));
    }

    #[test]
    fn an_integer_counts_its_bits_from_the_first_that_is_set() {
        assert_eq!(integer(&[0, 0, 1, 0]), [0, 9, 1, 0]);
        assert_eq!(integer(&[0x80]), [0, 8, 0x80]);
        assert_eq!(integer(&[0]), [0, 0]);
    }
}
