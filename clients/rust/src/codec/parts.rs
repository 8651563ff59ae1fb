//! Takes a value apart as serde sees it, so that two values can be compared without `PartialEq`.
//!
//! A part's fingerprint covers its type, its value and the fields that lead to it. It leaves out
//! positions in lists, since two equal sets need not have the same order.

use std::fmt::{self, Display};
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Serialize, Serializer, ser};

const NOT_FINITE: &str =
    "is NaN or an infinity, which JSON lacks; store it as text or as None, or use another codec";
const BAD_KEY: &str =
    "has a key that is no string or number, as JSON needs; use a list of pairs, or another codec";

/// Is given each fingerprint, and may say what is wrong with that part.
type Visit<'a> = &'a mut dyn FnMut(u64) -> Result<(), &'static str>;

pub(super) fn for_each_part(value: &impl Serialize, visit: Visit<'_>) -> Result<(), Stopped> {
    value.serialize(Part::new(0, visit))
}

#[derive(Debug, thiserror::Error)]
#[error("value{path} {problem}")]
pub(super) struct Stopped {
    /// Such as `.offers[2].price`.
    path: String,
    problem: String,
}

impl Stopped {
    fn new(problem: impl Into<String>) -> Self {
        let (path, problem) = (String::new(), problem.into());
        Self { path, problem }
    }

    fn inside(mut self, step: fmt::Arguments<'_>) -> Self {
        self.path.insert_str(0, &step.to_string());
        self
    }
}

impl ser::Error for Stopped {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(format!("cannot be serialised: {message}"))
    }
}

struct Part<'a> {
    /// The fingerprint of what leads to this part.
    place: u64,
    visit: Visit<'a>,
    /// In a list, the position of the next item.
    index: usize,
    /// In a map, the JSON of the latest key.
    key: String,
}

impl<'a> Part<'a> {
    fn new(place: u64, visit: Visit<'a>) -> Self {
        Self {
            place,
            visit,
            index: 0,
            key: String::new(),
        }
    }

    fn fingerprint(&self, of: impl Hash) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.place, of).hash(&mut hasher);
        hasher.finish()
    }

    /// Visits this part, and gives the place of what it holds.
    fn open(self, of: impl Hash) -> Result<Self, Stopped> {
        let place = self.fingerprint(of);
        (self.visit)(place).map_err(Stopped::new)?;
        Ok(Self { place, ..self })
    }

    fn float(self, kind: &str, value: f64) -> Result<(), Stopped> {
        if !value.is_finite() {
            return Err(Stopped::new(NOT_FINITE));
        }
        self.open((kind, value.to_bits())).map(drop)
    }

    fn item(&mut self, value: &(impl Serialize + ?Sized)) -> Result<(), Stopped> {
        let index = self.index;
        self.index += 1;
        let visited = value.serialize(Part::new(self.place, self.visit));
        visited.map_err(|error| error.inside(format_args!("[{index}]")))
    }

    fn field(&mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Result<(), Stopped> {
        let visited = value.serialize(Part::new(self.fingerprint(name), self.visit));
        visited.map_err(|error| error.inside(format_args!(".{name}")))
    }
}

macro_rules! single_values {
    ($($method:ident($type:ty)),*) => {$(
        fn $method(self, value: $type) -> Result<(), Stopped> {
            self.open((stringify!($type), value)).map(drop)
        }
    )*};
}

type Name = &'static str;

impl Serializer for Part<'_> {
    type Ok = ();
    type Error = Stopped;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    single_values! {
        serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64),
        serialize_u8(u8), serialize_u16(u16), serialize_u32(u32), serialize_u64(u64),
        serialize_i128(i128), serialize_u128(u128), serialize_bool(bool), serialize_char(char),
        serialize_str(&str), serialize_bytes(&[u8]), serialize_unit_struct(Name)
    }

    fn serialize_f32(self, value: f32) -> Result<(), Stopped> {
        self.float("f32", value.into())
    }

    fn serialize_f64(self, value: f64) -> Result<(), Stopped> {
        self.float("f64", value)
    }

    fn serialize_none(self) -> Result<(), Stopped> {
        self.open("None").map(drop)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Stopped> {
        value.serialize(self.open("Some")?)
    }

    fn serialize_unit(self) -> Result<(), Stopped> {
        self.open("()").map(drop)
    }

    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> Result<(), Stopped> {
        self.open(variant).map(drop)
    }

    fn serialize_newtype_struct<T>(self, name: Name, value: &T) -> Result<(), Stopped>
    where
        T: Serialize + ?Sized,
    {
        value.serialize(self.open(name)?)
    }

    fn serialize_newtype_variant<T>(
        self,
        _: Name,
        _: u32,
        variant: Name,
        value: &T,
    ) -> Result<(), Stopped>
    where
        T: Serialize + ?Sized,
    {
        value.serialize(self.open(variant)?)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self, Stopped> {
        self.open("list")
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, Stopped> {
        self.open("tuple")
    }

    fn serialize_tuple_struct(self, name: Name, _: usize) -> Result<Self, Stopped> {
        self.open(name)
    }

    fn serialize_tuple_variant(
        self,
        _: Name,
        _: u32,
        variant: Name,
        _: usize,
    ) -> Result<Self, Stopped> {
        self.open(variant)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self, Stopped> {
        self.open("map")
    }

    fn serialize_struct(self, name: Name, _: usize) -> Result<Self, Stopped> {
        self.open(name)
    }

    fn serialize_struct_variant(
        self,
        _: Name,
        _: u32,
        variant: Name,
        _: usize,
    ) -> Result<Self, Stopped> {
        self.open(variant)
    }
}

/// Implements serde's traits for collections, each with `item` or `field`.
macro_rules! collections {
    ($($trait:ident::$method:ident => $step:ident($($name:ident)?)),*) => {$(
        impl ser::$trait for Part<'_> {
            type Ok = ();
            type Error = Stopped;

            fn $method<T>(&mut self, $($name: Name,)? value: &T) -> Result<(), Stopped>
            where
                T: Serialize + ?Sized,
            {
                self.$step($($name,)? value)
            }

            fn end(self) -> Result<(), Stopped> {
                Ok(())
            }
        }
    )*};
}

collections! {
    SerializeSeq::serialize_element => item(),
    SerializeTuple::serialize_element => item(),
    SerializeTupleStruct::serialize_field => item(),
    SerializeTupleVariant::serialize_field => item(),
    SerializeStruct::serialize_field => field(name),
    SerializeStructVariant::serialize_field => field(name)
}

impl ser::SerializeMap for Part<'_> {
    type Ok = ();
    type Error = Stopped;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Stopped> {
        self.key = serde_json::to_string(key).map_err(<Stopped as ser::Error>::custom)?;
        if self.key.starts_with(['[', '{']) || self.key == "null" {
            return Err(Stopped::new(BAD_KEY));
        }
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Stopped> {
        let visited = value.serialize(Part::new(self.fingerprint(&self.key), self.visit));
        visited.map_err(|error| error.inside(format_args!("[{}]", self.key)))
    }

    fn end(self) -> Result<(), Stopped> {
        Ok(())
    }
}
