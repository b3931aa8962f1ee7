version 1.0

workflow squares {
  scatter (number in [2, 3]) {
    call square { input: number = number }
  }
  output {
    Array[Int] results = square.result
  }
}

task square {
  input {
    Int number
  }
  command <<<
    echo $((~{number} * ~{number}))
  >>>
  runtime {
    cpu: 2
    memory: "0.2 GB"
  }
  output {
    Int result = read_int(stdout())
  }
}
