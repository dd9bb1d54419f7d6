fn main() {
    println!("cargo::rustc-link-arg=-Wl,--no-undefined");
    // For memcpy and its kin.
    println!("cargo::rustc-link-lib=c");
}
