//! Test support: the jobs, their files, a store that fails on demand, and the harness that runs and checks a job.

pub mod faulty_store;
pub mod harness;
pub mod job_files;
pub mod jobs;
