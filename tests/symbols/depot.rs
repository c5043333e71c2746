// Leaks from a method that is inlined into a trait's.
mod depot {
    pub struct Crate(pub usize);

    pub trait Load {
        fn load(&self) -> Vec<u8>;
    }

    impl Crate {
        #[inline(always)]
        fn fill(&self) -> Vec<u8> {
            Vec::with_capacity(self.0) /* in fill */
        }
    }

    impl Load for Crate {
        #[inline(never)]
        fn load(&self) -> Vec<u8> {
            self.fill()
        }
    }
}

fn main() {
    use depot::Load;
    let cargo = depot::Crate(77776 + std::env::args().count()).load();
    println!("{:p}", cargo.as_ptr());
    std::mem::forget(cargo);
}
