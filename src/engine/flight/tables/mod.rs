//! The tables of flights, loads and waiters. Each keeps its own indexes in step with its entries, and
//! knows nothing of the others.

mod flights;
mod loads;
mod waiters;

pub(super) use flights::FlightTable;
pub(super) use loads::LoadTable;
pub(super) use waiters::WaiterTable;
