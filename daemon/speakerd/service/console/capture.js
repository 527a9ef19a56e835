// Runs on the audio thread, and hands on the microphone's samples about ten times a second.
registerProcessor(
  "capture",
  class extends AudioWorkletProcessor {
    chunk = new Float32Array(4096);
    filled = 0;

    process([[samples]]) {
      for (const sample of samples ?? []) {
        this.chunk[this.filled++] = sample;
        if (this.filled === this.chunk.length) {
          this.port.postMessage(this.chunk);
          this.filled = 0;
        }
      }
      return true;
    }
  },
);
