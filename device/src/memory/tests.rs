#![allow(unsafe_code)]

use std::os::fd::AsRawFd;

use kernel_abi::Errno;
use kernel_abi::backend::{HostRange, MrChange};
use kernel_abi::verbs::{Access, Advice, MwType};
use memmap2::{MmapMut, MmapRaw};
use rustix::mm::{MprotectFlags, mprotect};

use super::grant::Reason;
use super::*;

const WHO: Accessor = Accessor { pd: 1, qpn: 7 };
const WRITE: Access = Access::REMOTE_WRITE;
const WRITABLE: Access = Access::LOCAL_WRITE.union(WRITE).union(Access::MW_BIND);
/// A whole number of pages of any size.
const CHUNK: usize = 64 << 10;

struct Bench {
    keys: Keys,
    cache: KeyCache,
    memory: MmapRaw,
    region: Key,
}

impl Bench {
    /// Four chunks, registered at iova 0x1000.
    fn new() -> Self {
        let keys = Keys::default();
        let memory = MmapRaw::from(MmapMut::map_anon(4 * CHUNK).unwrap());
        let region = keys.register(WHO.pd, range_of(&memory), WRITABLE).unwrap();
        Self { keys, cache: KeyCache::default(), memory, region }
    }

    fn resolve(&mut self, key: u32, who: Accessor, iova: u64, len: u64) -> Result<Span, Reason> {
        self.cache.resolve(&self.keys, key, who, iova, len, WRITE).map_err(|denied| denied.reason)
    }

    fn span(&mut self, offset: usize, len: usize) -> Span {
        self.resolve(self.region.key, WHO, 0x1000 + offset as u64, len as u64).unwrap()
    }

    fn protect_last_chunk(&self, flags: MprotectFlags) {
        // SAFETY: no reference covers the mapping.
        unsafe { mprotect(self.memory.as_mut_ptr().add(3 * CHUNK).cast(), CHUNK, flags) }.unwrap();
    }

    fn binding(&self, window: Key, new_key: u32, length: u64) -> Binding {
        let (window_key, region_key) = (window.key, self.region.key);
        Binding { window_key, new_key, region_key, iova: 0x1010, length, access: WRITE }
    }
}

fn range_of(memory: &MmapRaw) -> HostRange {
    HostRange { addr: memory.as_ptr() as u64, length: memory.len() as u64, iova: 0x1000 }
}

fn contents(span: Span) -> Vec<u8> {
    let mut bytes = vec![0xee; span.len()];
    span.read(&mut bytes).unwrap();
    bytes
}

#[test]
fn copies_of_every_size_and_alignment_are_exact() {
    let mut bench = Bench::new();
    let data: Vec<u8> = (0..5000).map(|i| (i % 251 + 1) as u8).collect();
    let past_cache = |span: Span, bytes: &[u8]| span.bypassing_cache(true).write(bytes);
    for len in (0..700).chain(2040..2120).chain([4095, 4096, 4097]) {
        for offset in [0, 1, 2, 4, 8, 31, 32, 63] {
            for write in [Span::write, Span::write_last_byte_last, past_cache] {
                let all = bench.span(0, offset + len + 80);
                let mut expected = vec![0; all.len()];
                all.write(&expected).unwrap();
                expected[offset..][..len].copy_from_slice(&data[3..][..len]);
                write(all.slice(offset, len), &data[3..][..len]).unwrap();
                assert_eq!(contents(all), expected, "{len} bytes at {offset}");
            }
        }
    }
}

#[test]
fn every_routine_turns_a_fault_into_an_error() {
    let mut bench = Bench::new();
    bench.protect_last_chunk(MprotectFlags::empty());
    for len in [1, 2, 4, 8, 13, 32, 64, 100, 5000] {
        let (span, mut bytes) = (bench.span(3 * CHUNK + 1 - len, len), vec![0; len]);
        assert_eq!(span.write(&bytes), Err(Fault));
        assert_eq!(span.write_last_byte_last(&bytes), Err(Fault));
        assert_eq!(span.read(&mut bytes), Err(Fault));
    }
    let (good, bad) = (bench.span(0, 8192), bench.span(3 * CHUNK - 4096, 8192));
    assert_eq!(copy(good.bypassing_cache(true), bad), Err(Fault));
    let word = bench.span(3 * CHUNK, 8);
    assert_eq!(word.fetch_add(1), Err(Fault));
    assert_eq!(word.compare_swap(0, 1), Err(Fault));
    assert_eq!(word.store_u64(1), Err(Fault));
}

#[test]
fn atomics_return_the_old_value_and_need_alignment() {
    let mut bench = Bench::new();
    let word = bench.span(8, 8);
    word.store_u64(5).unwrap();
    assert_eq!(word.fetch_add(u64::MAX), Ok(5));
    assert_eq!(word.compare_swap(9, 1), Ok(4));
    assert_eq!(word.compare_swap(4, 2), Ok(4));
    assert_eq!(contents(word), 2u64.to_ne_bytes());
    assert_eq!(bench.span(4, 8).fetch_add(1), Err(Fault));
}

#[test]
fn an_access_is_checked_for_key_pd_range_and_rights() {
    let mut bench = Bench::new();
    let (key, end) = (bench.region.key, 0x1000 + 4 * CHUNK as u64);
    assert!(bench.resolve(key, WHO, end - 8, 8).is_ok());
    for (iova, len) in [(end - 7, 8), (0xfff, 1), (0x1001, u64::MAX), (u64::MAX, 0x1002)] {
        assert!(matches!(bench.resolve(key, WHO, iova, len), Err(Reason::Range { .. })));
    }
    assert_eq!(bench.resolve(key ^ 1, WHO, 0x1000, 1).err(), Some(Reason::UnknownKey));
    let stranger = Accessor { pd: 2, ..WHO };
    assert_eq!(bench.resolve(key, stranger, 0x1000, 1).err(), Some(Reason::OtherPd));
    let denied = bench.cache.resolve(&bench.keys, key, WHO, 0x1000, 8, Access::REMOTE_READ);
    assert_eq!(
        denied.unwrap_err().to_string(),
        format!(
            "REMOTE_READ of 8 bytes at 0x1000 with key {key:#x} is denied: \
             the key grants only LOCAL_WRITE | REMOTE_WRITE"
        )
    );
}

#[test]
fn registration_checks_flags_and_mappings() {
    let bench = Bench::new();
    let all = range_of(&bench.memory);
    let tail = HostRange { addr: all.addr + 3 * CHUNK as u64 - 1, length: 2, iova: 0 };
    let error = |range, access| bench.keys.register(1, range, access).err();
    assert_eq!(error(all, WRITE), Some(Errno::INVAL));
    assert_eq!(error(all, Access::from_bits_retain(1 << 15)), Some(Errno::INVAL));
    assert_eq!(error(all, Access::from_bits_retain(1 << 20)), None);
    assert_eq!(error(HostRange { iova: u64::MAX, ..all }, WRITABLE), Some(Errno::INVAL));
    assert_eq!(error(HostRange { addr: 0, length: 0, iova: 0 }, WRITABLE), None);
    for range in [all, tail] {
        bench.protect_last_chunk(MprotectFlags::READ);
        assert_eq!(error(range, Access::REMOTE_READ), None);
        assert_eq!(error(range, WRITABLE), Some(Errno::FAULT));
        bench.protect_last_chunk(MprotectFlags::empty());
        assert_eq!(error(range, Access::empty()), Some(Errno::FAULT));
        assert_eq!(error(range, WRITABLE | Access::ON_DEMAND), None);
    }
}

#[test]
fn revocation_reaches_a_warm_cache() {
    let mut bench = Bench::new();
    let Key { handle, key } = bench.region;
    bench.span(0, 1);
    let change = MrChange { range: None, pd: Some(2), access: None };
    assert!(bench.keys.reregister(handle, MrChange { access: Some(WRITE), ..change }).is_err());
    bench.span(0, 1);
    drop(bench.keys.reregister(handle, change).unwrap());
    assert_eq!(bench.resolve(key, WHO, 0x1000, 1).err(), Some(Reason::OtherPd));
    assert!(!bench.keys.uses_pd(1) && bench.keys.uses_pd(2));
    drop(bench.keys.remove_pds(|pd| pd == 2));
    assert_eq!(bench.resolve(key, WHO, 0x1000, 1).err(), Some(Reason::UnknownKey));
    assert!(!bench.keys.uses_pd(2));
}

#[test]
fn a_type_1_window_is_rebound_and_unbound_by_binding() {
    let mut bench = Bench::new();
    let window = bench.keys.allocate_window(1, MwType::Type1).unwrap();
    let next = window.key ^ 1;
    bench.keys.bind(WHO, bench.binding(window, window.key, 16)).unwrap();
    bench.keys.bind(WHO, bench.binding(window, next, 8)).unwrap();
    assert!(bench.resolve(next, Accessor { qpn: 8, ..WHO }, 0x1010, 8).is_ok());
    assert!(bench.resolve(next, WHO, 0x1010, 9).is_err());
    assert!(bench.resolve(window.key, WHO, 0x1010, 8).is_err());
    assert!(bench.cache.resolve(&bench.keys, next, WHO, 0x1010, 8, Access::empty()).is_err());
    assert!(bench.keys.invalidate_local(WHO, next).is_err());
    assert_eq!(bench.keys.deregister(bench.region.handle).err(), Some(Errno::BUSY));
    bench.keys.bind(WHO, bench.binding(window, next, 0)).unwrap();
    assert!(bench.resolve(next, WHO, 0x1010, 8).is_err());
    assert!(bench.keys.deregister(bench.region.handle).is_ok());
}

#[test]
fn a_type_2_window_belongs_to_one_qp() {
    let mut bench = Bench::new();
    let window = bench.keys.allocate_window(1, MwType::Type2).unwrap();
    let (key, other) = (window.key & !0xff | 0x42, Accessor { qpn: 8, ..WHO });
    let binding = bench.binding(window, 0x42, 16);
    bench.keys.bind(WHO, binding).unwrap();
    assert!(bench.keys.bind(WHO, binding).is_err());
    assert_eq!(bench.resolve(key, other, 0x1010, 8).err(), Some(Reason::OtherQp(7)));
    assert!(bench.keys.invalidate_remote(other, key).is_err());
    assert!(bench.resolve(key, WHO, 0x1010, 8).is_ok());
    bench.keys.invalidate_remote(WHO, key).unwrap();
    assert!(bench.resolve(key, WHO, 0x1010, 8).is_err());
    bench.keys.bind(other, binding).unwrap();
    bench.keys.forget_qp(other.qpn);
    assert!(bench.resolve(key, other, 0x1010, 8).is_err());
    assert!(bench.keys.deregister(bench.region.handle).is_ok());
}

#[test]
fn the_null_region_gives_zeros_and_swallows_writes() {
    let mut bench = Bench::new();
    let key = bench.keys.register_null(1).unwrap().key;
    let null = bench.cache.resolve(&bench.keys, key, WHO, 8, 9000, Access::LOCAL_WRITE).unwrap();
    null.write(&[1; 9000]).unwrap();
    assert_eq!(contents(null), [0; 9000]);
    assert!(bench.resolve(key, WHO, 8, 1).is_err());
}

#[test]
fn a_memfd_outlives_its_descriptor_and_may_shrink() {
    let mut bench = Bench::new();
    let file = rustix::fs::memfd_create("buffer", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
    rustix::io::write(&file, b"0123456789").unwrap();
    let register = |fd, length| bench.keys.register_dma_buf(1, fd, 3, length, 77, WRITABLE);
    assert_eq!(register(file.as_raw_fd(), 8), Err(Errno::RANGE));
    assert_eq!(register(-1, 1), Err(Errno::BADF));
    let key = register(file.try_clone().unwrap().as_raw_fd(), 7).unwrap().key;
    let span = bench.resolve(key, WHO, 78, 3).unwrap();
    assert_eq!(contents(span), b"456");
    rustix::fs::ftruncate(&file, 0).unwrap();
    assert_eq!(span.write(b"abc"), Err(Fault));
}

#[test]
fn device_memory_is_bounded_and_busy_while_registered() {
    let mut bench = Bench::new();
    let memory = DeviceMemory::allocate(100, 6).unwrap();
    assert_eq!(DeviceMemory::allocate(MAX_DEVICE_MEMORY, 0).err(), Some(Errno::NOMEM));
    assert_eq!(memory.write(2, b"abcd"), Err(Errno::INVAL));
    assert_eq!(memory.write(100, b"abcd"), Err(Errno::INVAL));
    memory.write(8, b"abcd").unwrap();
    let access = WRITABLE | Access::ZERO_BASED;
    let region = bench.keys.register_device_memory(1, &memory, 8, 92, access).unwrap();
    assert_eq!(contents(bench.resolve(region.key, WHO, 1, 3).unwrap()), b"bcd");
    assert_eq!(memory.check_unused(), Err(Errno::BUSY));
    drop(bench.keys.deregister(region.handle).unwrap());
    assert_eq!(memory.check_unused(), Ok(()));
}

#[test]
fn advice_needs_a_mapped_on_demand_range() {
    let bench = Bench::new();
    let everything = HostRange { addr: 0, length: u64::MAX, iova: 0 };
    let key = bench.keys.register(1, everything, Access::ON_DEMAND).unwrap().key;
    let advise = |advice, key, address| bench.keys.advise(1, advice, key, address, 8);
    let mapped = range_of(&bench.memory).addr;
    assert_eq!(advise(Advice::Prefetch, key, mapped), Ok(()));
    assert_eq!(advise(Advice::Prefetch, key, 8), Err(Errno::FAULT));
    assert_eq!(advise(Advice::PrefetchWrite, key, mapped), Err(Errno::PERM));
    assert_eq!(advise(Advice::Prefetch, bench.region.key, 0x1000), Err(Errno::INVAL));
}
