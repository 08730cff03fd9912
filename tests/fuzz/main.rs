//! `fuzz seeds HOME FOLDER` writes first inputs, and `fuzz TARGET FILE...` tries files. As built by
//! `tests/fuzz/run`, what follows the target is for libFuzzer.

#[cfg(fuzzing)]
mod driver;
mod seeds;
mod targets;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (name, rest) = arguments.split_first().expect("a target");
    if name == "seeds"
        && let [home, folder] = rest
    {
        return seeds::write(home.as_ref(), folder.as_ref());
    }
    let (_, target) = targets::ALL.into_iter().find(|(known, _)| known == name).expect("a known target");
    #[cfg(fuzzing)]
    driver::fuzz(target, rest);
    #[cfg(not(fuzzing))]
    for path in rest {
        target(&std::fs::read(path).unwrap());
    }
}
