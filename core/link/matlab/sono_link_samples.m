function values = sono_link_samples(samples, description)
% Flattens SAMPLES to the real vector that the link sends, after checking them against DESCRIPTION.
% MATLAB's first index is fastest, so a description's axes are an array's dimensions in reverse.
type = description.type;
expected_class = 'single';
if any(strcmp(type, {'int16', 'complex-int16'}))
    expected_class = 'int16';
end
if ~isa(samples, expected_class)
    error('sono:link', 'class(samples) is %s, but description.type is %s; convert the samples to %s', ...
          class(samples), type, expected_class);
end
actual_shape = size(samples);
actual_shape = actual_shape(actual_shape > 1);
if isfield(description, 'dims') && numel(actual_shape) > 1 && nnz(description.dims > 1) > 1
    expected_shape = fliplr(double(description.dims(:).'));
    if isreal(samples) && strcmp(type, 'complex-int16')
        expected_shape = [2, expected_shape];
    end
    % Adjacent axes may be merged into one dimension.
    if ~all(ismember(cumprod(actual_shape), cumprod(expected_shape)))
        error('sono:link', 'size(samples) is %s, but description.dims requires %s; permute the samples', ...
              mat2str(size(samples)), mat2str(expected_shape));
    end
end
values = samples(:);
if ~isreal(samples) || strcmp(type, 'complex64')
    values = reshape([real(values), imag(values)].', [], 1);
end
end
