//! Masking and unpacking a whole array of numbers, as its [`Packing`] says.

use std::ops::{Add, Mul};

use bytemuck::{Pod, bytes_of, pod_read_unaligned};

use super::number::{Number, float, is_signed};
use super::packing::Packing;
use crate::array::{Mapped, mapped, retyped};
use crate::conventions::Shared;
use crate::view::to_f64;
use h5fs_base::model::{Class, Datatype, Decoded, Endian};

impl Packing {
    fn signed(&self, stored: Shared) -> Shared {
        if *stored.datatype() == self.datatype { stored } else { retyped(stored, self.datatype.clone()) }
    }

    /// The values as counts of time, and the counts that are missing besides NaN. Integers stay whole unless they
    /// are packed, as a double cannot hold every count of nanoseconds.
    pub fn counts(self, stored: Shared) -> (Shared, Vec<Number>) {
        match self.is_packed() {
            true => (self.floats(stored, float(self.is_single())), Vec::new()),
            false => (self.signed(stored), self.fills),
        }
    }

    /// The array masked and unpacked, or `stored` itself if there is nothing to do.
    pub fn unpack(self, stored: Shared) -> Shared {
        let plain = float(self.is_single());
        let nullable = Decoded::Nullable(plain.clone().into()).into();
        let is_float = matches!(self.datatype.class, Class::Float { .. });
        let is_enum = matches!(self.datatype.class, Class::Enum { .. });
        match (self.is_packed(), self.fills.is_empty()) {
            (false, true) => self.signed(stored),
            (true, true) => self.floats(stored, plain),
            (false, false) if is_enum || (!is_float && self.datatype.size == 8) => self.flagged(stored),
            (false, false)
                if plain.size == self.datatype.size && self.fills.iter().all(|it| it.as_f64().is_nan()) =>
            {
                retyped(stored, nullable)
            }
            (_, false) => self.floats(stored, nullable),
        }
    }

    /// Masks with a flag, as floats would lose the digits of 64-bit integers and the names of an enum.
    fn flagged(self, stored: Shared) -> Shared {
        let (signed, size) = (is_signed(&self.datatype), self.datatype.size);
        let base = match self.datatype.class {
            Class::Enum { .. } => self.datatype,
            _ => Datatype { size, class: Class::Integer { signed, stored: Endian::HOST } },
        };
        let fills: Vec<i128> = self.fills.iter().filter_map(|fill| fill.as_integer()).collect();
        mapped(stored, Decoded::Nullable(base.into()).into(), move |number, out, _| {
            out[..size].copy_from_slice(number.bytes);
            out[size] = fills.contains(&crate::view::integer(number.bytes, signed)).into();
            Ok(())
        })
    }

    /// Unpacks to floats, with a loop that is compiled for the stored type.
    fn floats(&self, stored: Shared, datatype: Datatype) -> Shared {
        let is_float = matches!(self.datatype.class, Class::Float { .. });
        match (is_float, is_signed(&self.datatype), self.datatype.size) {
            (true, _, 4) => self.floats_from::<f32>(stored, datatype),
            (true, _, 8) => self.floats_from::<f64>(stored, datatype),
            (true, ..) => self.floats_from::<f64>(doubles(stored), datatype),
            (_, true, 1) => self.floats_from::<i8>(stored, datatype),
            (_, true, 2) => self.floats_from::<i16>(stored, datatype),
            (_, true, 4) => self.floats_from::<i32>(stored, datatype),
            (_, true, _) => self.floats_from::<i64>(stored, datatype),
            (_, false, 1) => self.floats_from::<u8>(stored, datatype),
            (_, false, 2) => self.floats_from::<u16>(stored, datatype),
            (_, false, 4) => self.floats_from::<u32>(stored, datatype),
            (_, false, _) => self.floats_from::<u64>(stored, datatype),
        }
    }

    fn floats_from<S: Stored>(&self, stored: Shared, datatype: Datatype) -> Shared {
        match datatype.size {
            4 => self.floats_as(stored, datatype, S::to_f32, |factor| factor as f32),
            _ => self.floats_as(stored, datatype, S::to_f64, |factor| factor),
        }
    }

    fn floats_as<S: Stored, F: Pod + Send + Sync + Add<Output = F> + Mul<Output = F>>(
        &self,
        stored: Shared,
        datatype: Datatype,
        widen: impl Fn(S) -> F + Send + Sync + 'static,
        narrow: fn(f64) -> F,
    ) -> Shared {
        let (scale, offset) = self.scale_and_offset();
        let (scale, offset) = (narrow(scale), narrow(offset));
        let nan = narrow(f64::NAN);
        let fills: Vec<S> = self.fills.iter().filter_map(|&fill| S::exactly(fill)).collect();
        let array = Mapped::by_run(stored, datatype, move |source, _, out, _| {
            match fills[..] {
                [] => update(source, out, |value, _| widen(value) * scale + offset),
                [fill, ref others @ ..] => {
                    update(source, out, |value: S, _| {
                        let unpacked = widen(value) * scale + offset;
                        if value == fill { nan } else { unpacked }
                    });
                    for &fill in others {
                        update(source, out, |value: S, old| if value == fill { nan } else { old });
                    }
                }
            }
            Ok(())
        });
        array.in_parallel(&self.engine).shared()
    }
}

/// Replaces each element of `out` with `new(source's element, out's element)`. With no branch in `new`, this
/// is vectorised.
fn update<S: Pod, F: Pod>(source: &[u8], out: &mut [u8], new: impl Fn(S, F) -> F) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // The same loop with wider vectors. Nothing is fused, so it rounds the same.
        #[target_feature(enable = "avx2")]
        fn with_avx2<S: Pod, F: Pod>(source: &[u8], out: &mut [u8], new: impl Fn(S, F) -> F) {
            update_each(source, out, new);
        }
        // SAFETY: the processor has AVX2.
        return unsafe { with_avx2(source, out, new) };
    }
    update_each(source, out, new);
}

#[inline(always)]
fn update_each<S: Pod, F: Pod>(source: &[u8], out: &mut [u8], new: impl Fn(S, F) -> F) {
    for (source, out) in source.chunks_exact(size_of::<S>()).zip(out.chunks_exact_mut(size_of::<F>())) {
        let value = new(pod_read_unaligned(source), pod_read_unaligned(out));
        out.copy_from_slice(bytes_of(&value));
    }
}

trait Stored: Pod + PartialEq + Send + Sync {
    /// `None` if no value of this type equals the number.
    fn exactly(number: Number) -> Option<Self>;
    fn to_f32(self) -> f32;
    fn to_f64(self) -> f64;
}

macro_rules! stored {
    ($($type:ty),* => $exactly:expr) => {$(
        impl Stored for $type {
            fn exactly(number: Number) -> Option<Self> {
                $exactly(number)
            }

            fn to_f32(self) -> f32 {
                self as f32
            }

            fn to_f64(self) -> f64 {
                self as f64
            }
        }
    )*};
}

stored!(i8, i16, i32, i64, u8, u16, u32, u64 => |number: Number| number.as_integer()?.try_into().ok());
stored!(f32, f64 => |number: Number| Some(number.as_f64() as Self).filter(|it| it.to_f64() == number.as_f64()));

/// Widens or rounds to `f64` the floats that Rust has no type for: half and `long double`.
fn doubles(stored: Shared) -> Shared {
    mapped(stored, float(false), |number, out, _| {
        out.copy_from_slice(&to_f64(number.bytes).to_ne_bytes());
        Ok(())
    })
}
