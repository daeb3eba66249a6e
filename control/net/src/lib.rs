//! Certificates, and the HTTP server and client that both services use.
