# glmnet behind the protocol of worker.py. Reading the arrays is not timed.

read_npy <- function(folder, name, what = "double") {
  path <- file.path(folder, paste0(name, ".npy"))
  input <- file(path, "rb")
  on.exit(close(input))
  readBin(input, "raw", 8)
  header <- readChar(input, readBin(input, "integer", size = 2), useBytes = TRUE)
  columns <- as.integer(regmatches(header, regexec("[0-9], ([0-9]+)\\)", header))[[1]][2])
  values <- readBin(input, what, file.size(path) / 4)
  structure(values, by_row = grepl("False", header), columns = columns)
}

read_case <- function(folder) {
  y <- read_npy(folder, "y")
  K <- max(attr(y, "columns"), 1, na.rm = TRUE)
  y <- if (K > 1) matrix(y, ncol = K, byrow = TRUE) else c(y)
  X <- if (file.exists(file.path(folder, "X.npy"))) {
    values <- read_npy(folder, "X")
    matrix(values, NROW(y), byrow = attr(values, "by_row"))
  } else {
    starts <- c(read_npy(folder, "indptr", "integer"))
    Matrix::sparseMatrix(c(read_npy(folder, "indices", "integer")), p = starts, index1 = FALSE,
                         x = c(read_npy(folder, "data")), dims = c(length(y), length(starts) - 1))
  }
  penalty <- intToUtf8(read_npy(folder, "penalty", "integer"))
  list(X = X, y = y, lams = c(read_npy(folder, "lams")), penalty = penalty)
}

fit <- function(case, tol) {
  mix <- if (case$penalty == "elastic_net") c(0.5, 0.5) else c(1, 0)
  total <- mix[1] + mix[2] * sqrt(mean((case$y - mean(case$y))^2))
  call <- function(...) {
    glmnet::glmnet(case$X, case$y, if (is.matrix(case$y)) "mgaussian" else "gaussian",
                   alpha = mix[1] / total, standardize = FALSE,
                   lambda = case$lams * total / (2 * NROW(case$y)), ...)
  }
  if (tol == 0) return(call())
  # The covariance method pays only along a path, where its inner products are used again.
  by_covariance <- nrow(case$X) >= ncol(case$X) && length(case$lams) > 1
  call(thresh = tol, maxit = 1e8, type.gaussian = if (by_covariance) "covariance" else "naive")
}

# One call in a forked process, or NULL if it is still running after `cap` seconds.
within_cap <- function(call, cap) {
  job <- parallel::mcparallel(call())
  answer <- parallel::mccollect(job, wait = FALSE, timeout = cap)
  if (is.null(answer)) {
    tools::pskill(job$pid, tools::SIGKILL)
    suppressWarnings(parallel::mccollect(job))
  }
  if (inherits(answer[[1]], "try-error")) stop(answer[[1]])
  answer[[1]]
}

measure <- function(case, folder, tol, cap) {
  timed <- function() {
    start <- Sys.time()
    model <- fit(case, tol)
    list(seconds = as.numeric(Sys.time() - start, units = "secs"), model = model)
  }
  first <- within_cap(timed, cap)
  if (is.null(first)) return("stopped")
  times <- c()
  while (first$seconds < 1 && sum(times) < 0.2) times <- c(times, timed()$seconds)
  betas <- if (is.list(first$model$beta)) first$model$beta else list(first$model$beta)
  intercepts <- matrix(first$model$a0, length(betas))
  rows <- sapply(seq_along(betas), function(k) c(rbind(as.matrix(betas[[k]]), intercepts[k, ])))
  writeBin(c(t(rows)), file.path(folder, "answer"))
  min(first$seconds, times)
}

requests <- file("stdin", "r")
loaded <- ""
while (length(line <- readLines(requests, 1))) {
  request <- strsplit(line, "\t")[[1]]
  folder <- request[2]
  numbers <- as.numeric(request[3:4])
  reply <- if (!requireNamespace("glmnet", quietly = TRUE)) "not installed" else tryCatch({
    if (loaded != folder) {
      fit(read_case(file.path(folder, "tiny")), 0)
      case <- read_case(file.path(folder, "case"))
      loaded <- folder
    }
    measure(case, folder, numbers[1], numbers[2])
  }, error = function(error) paste("failed:", gsub("\\s+", " ", conditionMessage(error))))
  cat(reply, "\n", sep = "")
  flush(stdout())
}
