mod contracts;
mod images;
mod runs;
