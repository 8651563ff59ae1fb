//! The ceiling on loads, and the commands that watch and end loads.

mod admitting;
mod automatic;
mod cluster;
mod declarations;
mod listing;
mod pools;
mod releasing;
mod shedding;
mod shop;
mod within;
