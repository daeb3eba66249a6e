mod cases;
mod promises;
mod rig;
