//! Connects each PE's queue pairs to the others' through the bootstrap. A step that fails on one PE fails on all.

use std::fmt::Display;

use oxshmem_bootstrap::Bootstrap;
use oxshmem_sys::verbs::{Endpoint, QueuePair};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

/// An [`Endpoint`] in a message.
type Card = [u64; size_of::<Endpoint>() / 8];

/// Every PE's result of a step, or else the failure of the first that had one.
pub(super) fn gather<T>(job: &mut Bootstrap, step: Result<T, impl Display>) -> Result<Vec<T>>
where
    T: Serialize + DeserializeOwned,
{
    let all = job.allgather(&step.map_err(|error| error.to_string()))?;
    all.into_iter().enumerate().map(|(pe, step)| step.map_err(|cause| Error::Nic { pe, cause })).collect()
}

/// Connects `pairs[pe]` to PE `pe`, this PE included. It returns once all are ready on every PE.
pub(super) fn connect<'a>(job: &mut Bootstrap, pairs: impl Iterator<Item = &'a QueuePair> + Clone) -> Result<()> {
    let mine: Vec<Card> = pairs.clone().map(|pair| bytemuck::cast(pair.endpoint())).collect();
    let theirs = job.group_alltoall(&Vec::from_iter(0..job.size()), mine)?;
    let connected = pairs.zip(theirs).enumerate().try_for_each(|(pe, (pair, card))| {
        pair.connect(&bytemuck::cast(card)).map_err(|error| format!("cannot connect to PE {pe}: {error}"))
    });
    gather(job, connected).map(drop)
}

/// These need an RDMA device of any make. `make test-verbs` runs them on Soft-RoCE.
#[cfg(test)]
mod on_a_device {
    use std::sync::Arc;
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::SeqCst;

    use oxshmem_sys::mapping::page_size;
    use oxshmem_sys::verbs::{self, Domain, Region, Request};

    use super::*;
    use crate::nic::Choice;
    use crate::testing::launch;

    /// Words that requests name by an offset, as they do those of the heap.
    struct Words {
        words: &'static [AtomicU64; 8],
        name: u64,
        region: Region,
    }

    impl Words {
        fn new(domain: &Arc<Domain>, shared: bool) -> Self {
            #[derive(Default)]
            #[repr(align(65536))]
            struct Page([AtomicU64; 8]);
            let (Page(words), name) = (&*Box::leak(Box::default()), 3 * page_size() as u64);
            // SAFETY: the words are never freed, and are reached only as atomics.
            let region = unsafe { domain.register(words.as_ptr().cast_mut().cast(), 64, name, shared) }.unwrap();
            Self { words, name, region }
        }
    }

    fn connected() -> (Bootstrap, Arc<Domain>, Vec<QueuePair>) {
        let (mut job, mut devices) = (Bootstrap::from_env().unwrap(), verbs::devices().unwrap());
        devices.iter_mut().for_each(|device| device.mlx5 = true);
        let Choice { device, port, gid } = Choice::among(&devices, &[], |_| 0, 0).unwrap();
        let domain = Domain::open(&device, port, gid).unwrap();
        let pairs: Vec<_> = (0..job.size()).map(|_| QueuePair::plain(&domain).unwrap()).collect();
        connect(&mut job, pairs.iter()).unwrap();
        (job, domain, pairs)
    }

    #[test]
    #[ignore = "needs an RDMA device"]
    fn writes_and_atomics_arrive_at_every_pe_and_at_the_sender_itself() {
        launch(3, || {
            let (mut job, domain, mut pairs) = connected();
            let (me, heap, own) = (job.rank() as u64, Words::new(&domain, true), Words::new(&domain, false));
            let keys = gather(&mut job, Ok::<_, Error>(heap.region.rkey)).unwrap();
            let (local, mut old) = ((own.name, own.region.lkey), Vec::new());
            for (pe, (pair, key)) in (0..).zip(pairs.iter_mut().zip(keys)) {
                own.words[0].store(100 + 10 * me + pe, SeqCst);
                pair.perform(Request::Write, local, (heap.name + 8 * me, key)).unwrap();
                pair.perform(Request::FetchAdd(5), local, (heap.name + 8 * 3, key)).unwrap();
                old.push(own.words[0].load(SeqCst));
            }
            let mut fetched_here = job.group_alltoall(&[0, 1, 2], old).unwrap();
            fetched_here.sort_unstable();
            assert_eq!(fetched_here, [0, 5, 10]);
            assert_eq!(
                heap.words.each_ref().map(|word| word.load(SeqCst)),
                [100 + me, 110 + me, 120 + me, 15, 0, 0, 0, 0]
            );
            assert_eq!(domain.fault(), None);
            job.barrier().unwrap();
        });
    }

    #[test]
    #[ignore = "needs an RDMA device"]
    fn memory_that_is_not_shared_refuses_a_write() {
        launch(1, || {
            let (_job, domain, mut pairs) = connected();
            let Words { words, name, region } = Words::new(&domain, false);
            words[0].store(1, SeqCst);
            let refusal = pairs[0].perform(Request::Write, (name, region.lkey), (name + 8, region.rkey)).unwrap_err();
            assert_eq!((refusal.to_string().as_str(), words[1].load(SeqCst)), ("remote access error", 0));
        });
    }

    #[test]
    #[ignore = "needs an RDMA device that is not mlx5"]
    fn a_device_of_another_make_is_refused_by_name() {
        let name = &verbs::devices().unwrap()[0].name;
        let refusal = Choice::for_gpu(&[], "0000:00:00.0", 0).unwrap_err().to_string();
        assert!(refusal.contains(&format!("{name} is not an mlx5 device")), "{refusal}");
    }
}
