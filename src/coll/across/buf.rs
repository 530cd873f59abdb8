//! Bounds-checked views of the memory that a collective works on.
//!
//! Slices will not do: a reduction's source may be its destination, and other PEs and the progress thread write into
//! these bytes.

use std::marker::PhantomData;
use std::ops::Range;

use crate::mem::Strides;
use crate::net::spare;

/// Bytes that stay valid for `'a`.
#[derive(Clone, Copy)]
pub(crate) struct Buf<'a> {
    ptr: *mut u8,
    len: usize,
    memory: PhantomData<&'a ()>,
}

impl<'a> Buf<'a> {
    pub const EMPTY: Buf<'static> = Buf { ptr: std::ptr::dangling_mut(), len: 0, memory: PhantomData };

    /// # Safety
    /// `len` bytes at `ptr` must be readable for `'a`, and writable unless they are only ever a source.
    pub unsafe fn new(ptr: *const u8, len: usize) -> Self {
        Self { ptr: ptr.cast_mut(), len, memory: PhantomData }
    }

    pub fn of<T: bytemuck::Pod>(values: &'a mut [T]) -> Self {
        Self { ptr: values.as_mut_ptr().cast(), len: size_of_val(values), memory: PhantomData }
    }

    pub fn ptr(self) -> *mut u8 {
        self.ptr
    }

    pub fn len(self) -> usize {
        self.len
    }

    pub fn slice(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len, "{range:?} lies outside {} bytes", self.len);
        Self { ptr: self.ptr.wrapping_add(range.start), len: range.len(), memory: PhantomData }
    }

    /// The `index`th block of `len` bytes.
    pub fn block(self, index: usize, len: usize) -> Self {
        self.slice(index * len..(index + 1) * len)
    }

    /// Cuts the first `len` bytes off, and returns them.
    pub fn take(&mut self, len: usize) -> Self {
        let head = self.slice(0..len);
        *self = self.slice(len..self.len);
        head
    }

    pub fn copy_from(self, source: Buf) {
        assert_eq!(self.len, source.len);
        if self.ptr != source.ptr && self.len != 0 {
            // SAFETY: both are valid for `len` bytes, by the contract of `new`.
            unsafe { self.ptr.copy_from(source.ptr, self.len) }
        }
    }

    pub fn or_with(self, other: Buf) {
        assert_eq!(self.len, other.len);
        // SAFETY: both are valid for `len` bytes, by the contract of `new`.
        (0..self.len).for_each(|index| unsafe { *self.ptr.add(index) |= *other.ptr.add(index) });
    }

    pub fn zero(self) {
        if self.len != 0 {
            // SAFETY: valid for `len` bytes, by the contract of `new`.
            unsafe { self.ptr.write_bytes(0, self.len) }
        }
    }
}

/// An array whose elements of `size` bytes start `step` bytes apart.
#[derive(Clone, Copy)]
pub(crate) struct Elements<'a> {
    pub buf: Buf<'a>,
    pub size: usize,
    pub step: usize,
}

impl<'a> Elements<'a> {
    pub fn dense(buf: Buf<'a>, size: usize) -> Self {
        Self { buf, size, step: size }
    }

    pub fn is_dense(self) -> bool {
        self.size == self.step
    }

    /// The `index`th run of `count` elements, where `count` is not 0.
    pub fn block(self, index: usize, count: usize) -> Self {
        let start = index * count * self.step;
        Self { buf: self.buf.slice(start..start + (count - 1) * self.step + self.size), ..self }
    }

    pub fn copy_from(self, source: Elements) {
        if self.is_dense() && source.is_dense() {
            return self.buf.copy_from(source.buf);
        }
        let (block, count) = (self.size, self.buf.len.div_ceil(self.step));
        assert!([self, source].iter().all(|it| it.size == block && it.buf.len == (count - 1) * it.step + block));
        let strides = Strides { dest: self.step as isize, source: source.step as isize, block, count };
        // SAFETY: both have that many elements.
        unsafe { strides.copy(self.buf.ptr, source.buf.ptr) }
    }
}

/// Uninitialized working memory, aligned for every type that can be reduced.
pub(crate) struct Scratch {
    room: Vec<u8>,
    len: usize,
}

impl Scratch {
    const ALIGN: usize = 16;

    pub fn new(len: usize) -> Self {
        Self { room: spare::take(if len == 0 { 0 } else { len + Self::ALIGN }), len }
    }

    pub fn buf(&mut self) -> Buf<'_> {
        let ptr = self.room.as_mut_ptr().map_addr(|address| address.next_multiple_of(Self::ALIGN));
        Buf { ptr, len: self.len, memory: PhantomData }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        spare::give_back(std::mem::take(&mut self.room));
    }
}
